package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/publish"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/broadcast"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

const gpu = "example.com/gpu"

// A nodeConfig says what to simulate.
type nodeConfig struct {
	berth.Config

	// gpus are spread evenly over the NUMA nodes.
	gpus int
	// labels and taints are the Node's.
	labels map[string]string
	taints []v1.Taint
	// publishing has the publisher's durations. With unpublished, there is none.
	publishing  publish.Config
	unpublished bool
	// publishesAfter is the time from the Node's creation to the publisher's start.
	publishesAfter time.Duration
	// beforeCall, if set, can delay or fail each of the publisher's calls.
	beforeCall func(*http.Request) error
}

// followingHints is testnode.Config for a node that follows hints.
func followingHints(t testing.TB, shape topology.Synthetic) berth.Config {
	config := testnode.Config(t, shape)
	config.FollowHints = true
	return config
}

// A node stands in for a kubelet. It admits each pod after a delay of its own, and so in any order.
type node struct {
	*berth.Node

	cluster   *cluster
	object    *v1.Node
	publisher *publish.Publisher
	slices    []resourceapi.ResourceSlice

	mu          sync.Mutex
	pods        map[types.UID]*v1.Pod
	podsChanged broadcast.Signal
}

func (c *cluster) addNode(name string, config nodeConfig) *node {
	t := c.t
	n := &node{Node: testnode.Run(t, config.Config), cluster: c, pods: map[types.UID]*v1.Pod{}}
	if config.gpus > 0 {
		n.plug(config.gpus)
	}
	object := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelHostname: name}}}
	maps.Copy(object.Labels, config.labels)
	object.Spec.Taints = config.taints
	object.Status.Allocatable = n.allocatable(config.gpus)
	object.Status.Capacity = object.Status.Allocatable
	var err error
	n.object, err = c.client.CoreV1().Nodes().Create(t.Context(), object, metav1.CreateOptions{})
	expect.NoError(t, err)
	c.mu.Lock()
	c.nodes[name] = n
	c.mu.Unlock()
	if config.unpublished {
		return n
	}
	publishing := config.publishing
	publishing.Node = name
	publishing.Source = n.Node
	publishing.Pods = nodePods{n}
	publishing.APIServer = c.as("berth-publisher", n.object)
	if config.beforeCall != nil {
		publishing.APIServer.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return interceptor{config.beforeCall, next}
		})
	}
	n.publisher, err = publish.New(publishing)
	expect.NoError(t, err)
	c.background.Go(func() {
		if sleep(t.Context(), config.publishesAfter) {
			n.publisher.Run(t.Context())
		}
	})
	return n
}

type interceptor struct {
	before func(*http.Request) error
	next   http.RoundTripper
}

func (i interceptor) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := i.before(r); err != nil {
		return nil, err
	}
	return i.next.RoundTrip(r)
}

func (n *node) plug(count int) {
	t := n.cluster.t
	config := berthtest.PluginConfig{Resource: gpu, Socket: testnode.Socket(t)}
	for i := range count {
		numaNode := i * len(n.Config().Machine.Nodes) / count
		config.Devices = append(config.Devices, berthtest.Device(fmt.Sprint("gpu", i), numaNode))
	}
	fake, err := berthtest.StartPlugin(t.Context(), config)
	expect.NoError(t, err)
	t.Cleanup(fake.Stop)
	endpoint := plugin.Endpoint{Resource: gpu, Socket: config.Socket, Versions: []string{api.Version}}
	expect.NoError(t, n.RegisterDevicePlugin(t.Context(), endpoint))
	for changed := n.Changed(); len(n.Snapshot().Usage().Devices) == 0; changed = n.Changed() {
		<-changed
	}
}

func (n *node) allocatable(gpus int) v1.ResourceList {
	allocatable := n.Snapshot().Allocatable()
	list := v1.ResourceList{
		v1.ResourcePods: resource.MustParse("110"),
		v1.ResourceCPU:  *resource.NewQuantity(int64(allocatable.CPUs.Len()), resource.DecimalSI),
		gpu:             *resource.NewQuantity(int64(gpus), resource.DecimalSI),
	}
	for _, memory := range allocatable.Memory {
		var sum int64
		for _, bytes := range memory.PerNode {
			sum += bytes
		}
		list[memory.Resource] = *resource.NewQuantity(sum, resource.BinarySI)
	}
	return list
}

// nodePods is a publish.Pods.
type nodePods struct{ *node }

func (n nodePods) List() []*v1.Pod {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.pods))
}

func (nodePods) Complete() bool { return true }

func (n nodePods) Changed() <-chan struct{} { return n.podsChanged.Next() }

// see follows each change to one of the node's pods.
func (n *node) see(ctx context.Context, pod *v1.Pod) {
	n.mu.Lock()
	defer n.mu.Unlock()
	last := n.pods[pod.UID]
	n.pods[pod.UID] = pod
	n.podsChanged.Raise()
	if last == nil {
		n.later(ctx, func() { n.admit(ctx, pod) })
	}
	if pod.DeletionTimestamp != nil && (last == nil || last.DeletionTimestamp == nil) {
		n.later(ctx, func() {
			n.release(ctx, pod)
			n.cluster.deletePod(pod.Name, 0)
		})
	}
}

func (n *node) later(ctx context.Context, do func()) {
	delay := rand.N(n.cluster.longestDelay)
	n.cluster.background.Go(func() {
		if sleep(ctx, delay) {
			do()
		}
	})
}

// An admission is one that has succeeded.
type admission struct {
	node    *node
	pod     *v1.Pod
	claimed []topology.OutsideDevice
	grant   berth.Grant
}

func (n *node) admit(ctx context.Context, pod *v1.Pod) {
	claimed, err := n.claimedDevices(ctx, pod)
	if err != nil {
		n.refuse(pod, err) // the default binder takes a pod off its claims if the reply to its bind is lost
		return
	}
	n.mu.Lock()
	if now := n.pods[pod.UID]; now == nil || now.DeletionTimestamp != nil {
		n.mu.Unlock()
		return
	}
	grant, err := n.Admit(ctx, pod, berth.NearClaims(claimed...))
	n.mu.Unlock()
	if refusal, refused := errors.AsType[*berth.Refusal](err); refused {
		n.refuse(pod, refusal)
		return
	}
	if n.cluster.check(err) {
		n.cluster.admitted(admission{n, pod, claimed, grant})
		n.cluster.count(func(t *tally) { t.admitted++ })
		sleep(ctx, n.cluster.runDelay)
		n.cluster.setPhase(pod, v1.PodRunning)
		n.cluster.started(n, pod)
	}
}

func (n *node) refuse(pod *v1.Pod, cause error) {
	err := fmt.Errorf("%s: %w", n.object.Name, cause)
	n.cluster.count(func(t *tally) { t.refusals = append(t.refusals, err) })
	n.cluster.setPhase(pod, v1.PodFailed)
}

func (n *node) release(ctx context.Context, pod *v1.Pod) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cluster.check(n.Release(ctx, pod.UID))
}

// lose is for a pod that the API server no longer has. As berth-kubelet does, it makes room before any later pod.
func (n *node) lose(ctx context.Context, pod *v1.Pod) {
	n.mu.Lock()
	delete(n.pods, pod.UID)
	n.mu.Unlock()
	n.release(ctx, pod)
	n.podsChanged.Raise()
}
