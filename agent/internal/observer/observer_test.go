package observer_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/agent/internal/observer"
	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/history"
	"github.com/berth/berth/internal/messages"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

const (
	gpu = "example.com/gpu"
	// unreadable is the policy of a kubelet without /configz.
	unreadable = "unreadable"
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	os.Exit(m.Run())
}

// sysfs has CPUs 0-7 on node 0 and 8-15 on node 1, of which each two are a core.
func sysfs() fstest.MapFS {
	root := fstest.MapFS{}
	write := func(path, text string) { root["sys/devices/system/"+path] = &fstest.MapFile{Data: []byte(text + "\n")} }
	write("cpu/online", "0-15")
	write("node/online", "0-1")
	for cpu := range 16 {
		write(fmt.Sprintf("cpu/cpu%d/topology/core_siblings_list", cpu), fmt.Sprint(cpu/8*8, "-", cpu/8*8+7))
		write(fmt.Sprintf("cpu/cpu%d/topology/thread_siblings_list", cpu), fmt.Sprint(cpu/2*2, "-", cpu/2*2+1))
	}
	for node := range 2 {
		write(fmt.Sprintf("node/node%d/cpulist", node), fmt.Sprint(8*node, "-", 8*node+7))
		write(fmt.Sprintf("node/node%d/meminfo", node), fmt.Sprintf("Node %d MemTotal: %d kB", node, 32<<20))
	}
	return root
}

// rig plays the kubelet, on a real socket, and the API server.
type rig struct {
	api.UnimplementedPodResourcesListerServer
	*observer.Observer

	t *testing.T

	mu        sync.Mutex
	away      bool
	starting  bool // it answers, and has neither pods nor anything allocatable yet
	lists     int
	policy    string
	listed    []*api.PodResources
	manifests []*v1.Pod
}

func (r *rig) change(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func on(nodes ...int64) *api.TopologyInfo {
	info := &api.TopologyInfo{}
	for _, id := range nodes {
		info.Nodes = append(info.Nodes, &api.NUMANode{ID: id})
	}
	return info
}

func gpuOn(node int64) *api.ContainerDevices {
	return &api.ContainerDevices{ResourceName: gpu, DeviceIds: []string{fmt.Sprint("g", node)}, Topology: on(node)}
}

func memoryOn(nodes ...int64) []*api.ContainerMemory {
	return []*api.ContainerMemory{{MemoryType: "memory", Size: 1 << 30, Topology: on(nodes...)}}
}

func (r *rig) GetAllocatableResources(
	context.Context,
	*api.AllocatableResourcesRequest,
) (*api.AllocatableResourcesResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.starting {
		return &api.AllocatableResourcesResponse{}, nil
	}
	cpus := []int64{2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	return &api.AllocatableResourcesResponse{
		CpuIds:  cpus,
		Memory:  memoryOn(0),
		Devices: []*api.ContainerDevices{gpuOn(0), gpuOn(1)},
	}, nil
}

func (r *rig) List(context.Context, *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lists++
	if r.away {
		return nil, errors.New("away")
	}
	if r.starting {
		return &api.ListPodResourcesResponse{}, nil
	}
	return &api.ListPodResourcesResponse{PodResources: slices.Clone(r.listed)}, nil
}

type specs struct{ *rig }

func (specs) Complete() bool { return true }

func (s specs) List() (pods []*v1.Pod) {
	s.change(func() { pods = slices.Clone(s.manifests) })
	return pods
}

func (r *rig) policies(context.Context) (config berth.Config, err error) {
	r.change(func() {
		if r.policy == unreadable {
			err = fmt.Errorf("%w: 404 Not Found", kubelet.ErrNoConfigz)
			return
		}
		config, err = kubeletconfig.Parse(
			[]byte(`{cpuManagerPolicy: static, kubeReserved: {cpu: 2}, memoryManagerPolicy: Static,
			reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}], topologyManagerPolicy: ` + r.policy + "}"),
		)
	})
	return config, err
}

func newRig(t *testing.T, before ...*v1.Pod) *rig {
	t.Helper()
	r := &rig{t: t, policy: "single-numa-node", manifests: before}
	socket := testnode.Socket(t)
	listener, err := podresources.Listen(t.Context(), socket)
	expect.NoError(t, err)
	server := grpc.NewServer()
	api.RegisterPodResourcesListerServer(server, r)
	go func() { _ = server.Serve(listener) }()
	client, err := podresources.Dial(socket)
	expect.NoError(t, err)
	config := observer.Config{
		Kubelet:  client,
		Policies: r.policies,
		Specs:    specs{r},
		Claims:   &kubelet.ClaimLocator{ListSlices: listSlices},
		Machine:  topology.NewWatcher(sysfs()).Machine,
		Interval: time.Millisecond,
	}
	opening, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	r.Observer, err = observer.Open(opening, config)
	expect.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() { r.Run(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		server.Stop()
		expect.NoError(t, client.Close())
	})
	return r
}

// awaitRounds returns once so many have begun and ended.
func (r *rig) awaitRounds(count int) {
	var goal int
	r.change(func() { goal = r.lists + count + 1 })
	expect.Eventually(r.t, "the rounds", func() (done bool) {
		r.change(func() { done = r.lists >= goal })
		return done
	})
}

func (r *rig) place(name string, c *api.ContainerResources) *api.PodResources {
	c.Name = "c0"
	manifest := testpod.New(name, fmt.Sprintf("cpu=%d memory=1Gi", len(c.GetCpuIds())))
	manifest.Status.Phase = v1.PodRunning
	resources := &api.PodResources{Namespace: "default", Name: name, Containers: []*api.ContainerResources{c}}
	r.change(func() {
		r.manifests = append(r.manifests, manifest)
		r.listed = append(r.listed, resources)
	})
	r.awaitRounds(1)
	return resources
}

func (r *rig) findings() string {
	report := &berthv1.Report{}
	r.CompleteReport(r.t.Context(), report)
	var words []string
	for _, f := range report.GetFindings() {
		words = append(words, f.GetKind()+":"+strings.TrimPrefix(f.GetSubject(), "default/"))
	}
	return strings.Join(words, " ")
}

func refused(name string, containers ...string) *v1.Pod {
	pod := testpod.New(name, containers...)
	pod.Status = v1.PodStatus{Phase: v1.PodFailed, Reason: "TopologyAffinityError"}
	return pod
}

func TestTheViewIsWhatTheKubeletShows(t *testing.T) {
	r := newRig(t)
	given := r.place(
		"a",
		&api.ContainerResources{CpuIds: []int64{8, 9}, Memory: memoryOn(1), Devices: []*api.ContainerDevices{gpuOn(1)}},
	)
	s := r.Snapshot()
	expect.Equal(t, proto.Equal(messages.Pod(s, s.Pod("a")), given), true)
	expect.Equal(t, r.findings(), "")
	verdict, err := r.View().Fit(t.Context(), testpod.New("b", "cpu=2 memory=1Gi "+gpu+"=1"), planner.FitQuery{})
	expect.NoError(t, err)
	expect.Equal(t, verdict.Grant.Container("c0").CPUs.String(), "2-3")
	r.awaitRounds(3)
	expect.Equal(t, r.Snapshot(), s)

	// A kubelet that restarts with another policy lists nothing at first.
	r.change(func() { r.away = true })
	r.awaitRounds(1)
	expect.Equal(t, r.findings(), "kubelet:")
	r.change(func() { r.away, r.listed, r.policy = false, nil, "best-effort" })
	r.awaitRounds(1)
	expect.Equal(t, r.View().Config().Alignment.Policy, "best-effort")
	expect.Equal(t, r.Snapshot().Usage().CPUs.String(), "8-9")

	r.change(func() { r.manifests = nil })
	r.awaitRounds(1)
	expect.Equal(t, r.Snapshot().Len(), 0)
	expect.Equal(t, r.Snapshot().Revision() > s.Revision(), true)
}

func TestBadPlacesAreFound(t *testing.T) {
	r := newRig(t)
	r.place("a-odd", &api.ContainerResources{CpuIds: []int64{12, 13, 14}, Memory: memoryOn(1)})
	r.place("b-halves", &api.ContainerResources{CpuIds: []int64{2, 4}, Memory: memoryOn(0)})
	r.place(
		"c-far",
		&api.ContainerResources{CpuIds: []int64{3}, Memory: memoryOn(0), Devices: []*api.ContainerDevices{gpuOn(1)}},
	)
	r.place("d-split", &api.ContainerResources{CpuIds: []int64{6, 7, 8, 9}, Memory: memoryOn(0)})
	r.place("e-overlap", &api.ContainerResources{CpuIds: []int64{10, 11}, Memory: memoryOn(0, 1)})
	expect.Equal(
		t,
		strings.HasPrefix(
			r.findings(), "conflict:e-overlap split-cores:b-halves far-from-devices:c-far split-numa:d-split",
		),
		true,
	)
	expect.Equal(t, r.Snapshot().Pod("e-overlap").CPUs().String(), "10-11")
}

// listSlices has the NIC eth1 on node 1.
func listSlices(context.Context) ([]resourceapi.ResourceSlice, error) {
	onNode1 := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"dra.net/numaNode": {IntValue: new(int64(1))}}
	return []resourceapi.ResourceSlice{{Spec: resourceapi.ResourceSliceSpec{
		Driver:  "dra.net",
		Pool:    resourceapi.ResourcePool{Name: "node"},
		Devices: []resourceapi.Device{{Name: "eth1", Attributes: onNode1}},
	}}}, nil
}

func TestAPodThatIsFarFromItsClaimIsFound(t *testing.T) {
	r := newRig(t)
	claims := []*api.DynamicResource{{
		ClaimName:      "nic",
		ClaimNamespace: "default",
		ClaimResources: []*api.ClaimResource{{DriverName: "dra.net", PoolName: "node", DeviceName: "eth1"}},
	}}
	r.place("near", &api.ContainerResources{CpuIds: []int64{8, 9}, Memory: memoryOn(1), DynamicResources: claims})
	given := r.place("far", &api.ContainerResources{CpuIds: []int64{2, 3}, Memory: memoryOn(0), DynamicResources: claims})
	expect.Equal(t, r.findings(), "far-from-devices:far")
	s := r.Snapshot()
	expect.Equal(t, proto.Equal(messages.Pod(s, s.Pod("far")), given), true)
	expect.Equal(t, planner.GrantOf(s, s.Pod("far")).Alignments()[0].NUMA, planner.NUMAMisaligned)
	r.awaitRounds(3)
	expect.Equal(t, r.Snapshot(), s)
}

func TestOnlyANeedlessRefusalIsFound(t *testing.T) {
	const two, six = "cpu=2 memory=1Gi", "cpu=6 memory=1Gi"
	r := newRig(t, refused("long-ago", two))
	dir := t.TempDir()
	recorder, err := history.NewRecorder(r, history.Config{Dir: dir})
	expect.NoError(t, err)
	r.place("a", &api.ContainerResources{CpuIds: []int64{8, 9, 10, 11, 12, 13}, Memory: memoryOn(1)})
	r.change(func() {
		r.manifests = append(
			r.manifests,
			refused("needless", two, six),
			refused("large", six, six),
			refused("odd", "example.com/fpga=1"),
		)
	})
	r.awaitRounds(1)
	expect.Equal(t, r.findings(), "needless-refusal:needless")

	r.change(func() { r.manifests = nil })
	r.awaitRounds(1)
	expect.Equal(t, r.Snapshot().Pod("a").CPUs().String(), "8-13")

	// It was refused beside a pod that has gone by the time that the API server tells of it.
	r.change(func() { r.listed, r.manifests = nil, []*v1.Pod{refused("late", six, six)} })
	r.awaitRounds(2)
	expect.Equal(t, r.findings(), "needless-refusal:needless")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	recorder.Run(ctx)
	var story []string
	_, err = history.Walk(dir, func(record history.Record, _ *history.Moment) bool {
		if record.Pod != nil {
			story = append(story, fmt.Sprint(record.Kind, ":", record.Pod.Name))
		}
		return true
	})
	expect.NoError(t, err)
	slices.Sort(story)
	expect.Equal(
		t, strings.Join(story, " "), "grant:a refusal:large refusal:late refusal:needless refusal:odd release:a",
	)
}

func TestAPodThatHasEndedGivesWayToTheNextOnItsCPUs(t *testing.T) {
	r := newRig(t)
	r.place("a", &api.ContainerResources{CpuIds: []int64{2, 3}})
	r.change(func() { r.listed = nil }) // and the API server has yet to hear of it
	r.place("b", &api.ContainerResources{CpuIds: []int64{2, 3}})
	expect.Equal(t, r.findings(), "")
	expect.Equal(t, r.Snapshot().Pod("b").CPUs().String(), "2-3")
}

func TestAPodAndItsPredecessorOfTheSameNameAreBothShown(t *testing.T) {
	r := newRig(t)
	r.place("a", &api.ContainerResources{CpuIds: []int64{2, 3}})
	successor := testpod.New("a", "cpu=2 memory=1Gi")
	successor.UID = "successor"
	r.change(func() { r.manifests = []*v1.Pod{successor} }) // before the kubelet has admitted it
	r.awaitRounds(3)
	r.change(func() {
		containers := []*api.ContainerResources{{Name: "c0", CpuIds: []int64{4, 5}}}
		r.listed = append(r.listed, &api.PodResources{Namespace: "default", Name: "a", Containers: containers})
	})
	r.awaitRounds(3)
	expect.Equal(t, r.Snapshot().Usage().CPUs.String(), "2-5")
	expect.Equal(t, r.Snapshot().Pod("successor").CPUs().String(), "4-5")
}

func TestASuccessorOnTheSameCPUsIsShownOnceTheKubeletHasStartedIt(t *testing.T) {
	r := newRig(t)
	r.place("a", &api.ContainerResources{CpuIds: []int64{2, 3}})
	successor := testpod.New("a", "cpu=2 memory=1Gi")
	successor.UID = "successor"
	successor.Status.StartTime = &metav1.Time{Time: time.Now()}
	r.change(func() { r.manifests = []*v1.Pod{successor} })
	r.awaitRounds(3)
	expect.Equal(t, r.Snapshot().Pod("successor").CPUs().String(), "2-3")
}

func TestWithoutConfigzPodsAreShownAndNothingIsJudged(t *testing.T) {
	r := newRig(t)
	r.change(func() { r.away, r.policy = true, unreadable })
	r.awaitRounds(1)
	r.change(func() { r.away = false })
	given := r.place("a", &api.ContainerResources{CpuIds: []int64{2, 3}, Memory: memoryOn(0)})
	expect.NoError(t, r.Healthy())
	s := r.Snapshot()
	expect.Equal(t, proto.Equal(messages.Pod(s, s.Pod("a")), given), true)
	expect.Equal(t, r.View().Config().Memory.Reserved[0].Limits.Memory().String(), "31Gi")

	r.change(func() { r.manifests = append(r.manifests, refused("small", "cpu=2 memory=1Mi")) })
	r.awaitRounds(1)
	expect.Equal(t, r.findings(), "kubelet-config:")
	_, err := podresources.Fit(t.Context(), r.Observer, &berthv1.FitRequest{})
	expect.Mentions(t, err, "FailedPrecondition", kubelet.ErrNoConfigz.Error())
	expect.Equal(t, errors.Is(r.CanForecast(), kubelet.ErrNoConfigz), true)
}

func TestWithoutConfigzAStartingKubeletIsNotTakenForOneThatPinsNothing(t *testing.T) {
	r := newRig(t)
	r.place("a", &api.ContainerResources{CpuIds: []int64{2, 3}})
	r.change(func() { r.away = true })
	r.awaitRounds(1)
	r.change(func() { r.away, r.starting, r.policy = false, true, unreadable })
	r.awaitRounds(2)
	expect.Equal(t, r.Snapshot().Allocatable().StaticCPUs, true)
	expect.Equal(t, r.Healthy() != nil, true)
	r.change(func() { r.starting = false })
	r.awaitRounds(2)
	expect.NoError(t, r.Healthy())
}
