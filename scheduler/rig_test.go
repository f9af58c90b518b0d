package scheduler

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"github.com/k8stopologyawareschedwg/podfingerprint"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/nrt"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// A rig takes the plugin through its cycles step by step, for one node. test/cluster has it in a real scheduler.
type rig struct {
	fwk.Handle // the plugin calls only the methods below

	t       testing.TB
	plugin  *plugin
	apiPods cache.Indexer
	node    *v1.Node
	// view is the node's own.
	view *planner.View
	// pods are the scheduler's for the node.
	pods, nominated []*v1.Pod

	mu        sync.Mutex
	activated []string
}

// newRig has room for 6 CPUs on NUMA node 0, and for 8 on node 1. The node follows hints.
func newRig(t testing.TB, configure ...func(*berth.Config)) *rig {
	t.Helper()
	config := testnode.Config(t, testnode.Small)
	config.FollowHints = true
	for _, change := range configure {
		change(&config)
	}
	view, err := planner.New(config.ForPlanner())
	expect.NoError(t, err)
	factory := informers.NewSharedInformerFactory(nil, 0)
	r := &rig{t: t, view: view, node: &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}}
	r.plugin = &plugin{cluster: newCluster(factory, r), handle: r}
	r.plugin.markListed()
	r.apiPods = factory.Core().V1().Pods().Informer().GetIndexer()
	expect.NoError(t, factory.Core().V1().Nodes().Informer().GetIndexer().Add(r.node))
	r.publish()
	r.woken()
	return r
}

// reset empties the node, and gives it a plugin's device of example.com/gpu on each of the listed NUMA nodes.
func (r *rig) reset(config planner.Config, gpus ...int) {
	r.t.Helper()
	var parts ledger.Parts
	if len(gpus) > 0 {
		var offers []ledger.Offer
		for i, numaNode := range gpus {
			device := ledger.Device{ID: fmt.Sprint("gpu", i), Nodes: topology.NewSet(numaNode)}
			offers = append(offers, ledger.Offer{Device: device, Healthy: true})
		}
		inventory, err := ledger.NewInventory("example.com/gpu", ledger.Plugin{Instance: 1}, offers)
		expect.NoError(r.t, err)
		parts.Inventories = []*ledger.Inventory{inventory}
	}
	empty, err := planner.New(config)
	expect.NoError(r.t, err)
	r.view, err = empty.Assemble(parts)
	expect.NoError(r.t, err)
	r.publish()
}

func ignoringHints(c *berth.Config) { c.FollowHints = false }

func pinned(name string, cpus ...string) *v1.Pod {
	var containers []string
	for _, count := range cpus {
		containers = append(containers, "memory=1Gi cpu="+count)
	}
	pod := testpod.New(name, containers...)
	pod.Status.QOSClass = v1.PodQOSGuaranteed
	return pod
}

func onNode(pod *v1.Pod, name string) *v1.Pod {
	pod = pod.DeepCopy()
	pod.Spec.NodeName = name
	return pod
}

func objectOf(t testing.TB, name string, view *planner.View, pods []*v1.Pod) *v1alpha2.NodeResourceTopology {
	t.Helper()
	view, err := view.ForScheduling()
	expect.NoError(t, err)
	encoded, err := view.Encode()
	expect.NoError(t, err)
	return &v1alpha2.NodeResourceTopology{ObjectMeta: metav1.ObjectMeta{Name: name}, Attributes: v1alpha2.AttributeList{
		{Name: nrt.View, Value: base64.StdEncoding.EncodeToString(encoded)},
		{Name: nrt.Fingerprint, Value: nrt.FingerprintOf(pods, podfingerprint.MethodAll)},
		{Name: nrt.FingerprintMethod, Value: podfingerprint.MethodAll},
	}}
}

func (r *rig) publish() { r.plugin.read(objectOf(r.t, r.node.Name, r.view, r.pods)) }

// bind is another scheduler's.
func (r *rig) bind(pod *v1.Pod) *v1.Pod {
	pod = onNode(pod, r.node.Name)
	r.pods = append(r.pods, pod)
	expect.NoError(r.t, r.apiPods.Add(pod))
	return pod
}

// run has the node admit a pod on a NUMA node, and publish that.
func (r *rig) run(pod *v1.Pod, numaNode int) *v1.Pod {
	r.t.Helper()
	pod.Status.Phase = v1.PodRunning
	var err error
	r.view, err = r.view.With(r.t.Context(), pod, planner.OnNode(numaNode))
	expect.NoError(r.t, err)
	pod = r.bind(pod)
	r.publish()
	return pod
}

// remove takes a pod from the scheduler alone.
func (r *rig) remove(pod *v1.Pod) {
	r.pods = slices.DeleteFunc(slices.Clone(r.pods), func(other *v1.Pod) bool { return other.UID == pod.UID })
	expect.NoError(r.t, r.apiPods.Delete(pod))
}

func (r *rig) info() fwk.NodeInfo {
	info := framework.NewNodeInfo(slices.Concat(r.pods, r.nominated)...)
	info.SetNode(r.node)
	return info
}

func (r *rig) begin(pod *v1.Pod) fwk.CycleState {
	r.t.Helper()
	state := framework.NewCycleState()
	_, status := r.plugin.PreFilter(r.t.Context(), state, pod, nil)
	expect.NoError(r.t, status.AsError())
	return state
}

// filter returns the reason, or "".
func (r *rig) filter(pod *v1.Pod) string {
	return r.plugin.Filter(r.t.Context(), r.begin(pod), pod, r.info()).Message()
}

// reserve returns the pod's hint.
func (r *rig) reserve(pod *v1.Pod) string {
	r.t.Helper()
	state := r.begin(pod)
	expect.NoError(r.t, r.plugin.Filter(r.t.Context(), state, pod, r.info()).AsError())
	expect.NoError(r.t, r.plugin.Reserve(r.t.Context(), state, onNode(pod, r.node.Name), r.node.Name).AsError())
	return r.plugin.reservations.of(r.bind(pod)).hint
}

// woken returns the pods that the changes so far have activated.
func (r *rig) woken() string {
	r.plugin.wake(klog.Logger{})
	r.mu.Lock()
	defer r.mu.Unlock()
	names := slices.Sorted(slices.Values(r.activated))
	r.activated = nil
	return strings.Join(names, " ")
}

func (r *rig) Activate(_ klog.Logger, pods map[string]*v1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pod := range pods {
		r.activated = append(r.activated, pod.Name)
	}
}

func (r *rig) SnapshotSharedLister() fwk.SharedLister {
	return schedulercache.NewSnapshot(r.pods, []*v1.Node{r.node})
}

func (r *rig) NominatedPodsForNode(string) []fwk.PodInfo {
	return framework.NewNodeInfo(r.nominated...).GetPods()
}

func (r *rig) RunFilterPluginsWithNominatedPods(
	ctx context.Context,
	state fwk.CycleState,
	pod *v1.Pod,
	_ fwk.NodeInfo,
) *fwk.Status {
	return r.plugin.Filter(ctx, state, pod, r.info())
}
