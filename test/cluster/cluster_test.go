package cluster

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	coreinformers "k8s.io/client-go/informers/core/v1"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
)

// A cluster is a control plane with simulated nodes. Its pods are in the default namespace.
type cluster struct {
	*controlPlane

	pods typedv1.PodInterface
	// These are set before the first pod. longestDelay is that of an admission, or of a pod's stopping.
	longestDelay time.Duration
	// runDelay is the time from an admission to the phase Running.
	runDelay time.Duration
	admitted func(admission)
	started  func(*node, *v1.Pod)

	background sync.WaitGroup
	mu         sync.Mutex
	nodes      map[string]*node
	tally      tally
}

// A tally is what has happened so far.
type tally struct {
	bound               sets.Set[types.UID]
	firstBind, lastBind time.Time
	admitted, deleted   int
	refusals            []error
}

func startCluster(t testing.TB) *cluster {
	t.Helper()
	c := startClusterWithoutCRD(t)
	c.installCRD()
	return c
}

func startClusterWithoutCRD(t testing.TB) *cluster {
	t.Helper()
	c := &cluster{
		controlPlane: startControlPlane(t),
		longestDelay: 100 * time.Millisecond,
		admitted:     func(admission) {},
		started:      func(*node, *v1.Pod) {},
		nodes:        map[string]*node{},
		tally:        tally{bound: sets.New[types.UID]()},
	}
	c.pods = c.client.CoreV1().Pods(metav1.NamespaceDefault)
	informer := coreinformers.NewPodInformer(c.client, metav1.NamespaceDefault, 0, nil)
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    c.podChanged,
		UpdateFunc: func(_, object any) { c.podChanged(object) },
		DeleteFunc: c.podDeleted,
	})
	expect.NoError(t, err)
	c.background.Go(func() { informer.RunWithContext(t.Context()) })
	t.Cleanup(c.background.Wait)
	cache.WaitForCacheSync(t.Context().Done(), informer.HasSynced)
	return c
}

func (c *cluster) nodeOf(pod *v1.Pod) *node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nodes[pod.Spec.NodeName]
}

func (c *cluster) podChanged(object any) {
	pod, ok := object.(*v1.Pod)
	if !ok || pod.Spec.NodeName == "" {
		return
	}
	c.count(func(t *tally) {
		if t.bound.Has(pod.UID) {
			return
		}
		t.bound.Insert(pod.UID)
		t.lastBind = time.Now()
		if t.firstBind.IsZero() {
			t.firstBind = t.lastBind
		}
	})
	if n := c.nodeOf(pod); n != nil {
		n.see(c.t.Context(), pod)
	}
}

func (c *cluster) podDeleted(object any) {
	if unknown, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = unknown.Obj
	}
	if pod, ok := object.(*v1.Pod); ok && c.nodeOf(pod) != nil {
		c.nodeOf(pod).lose(c.t.Context(), pod)
	}
	c.count(func(t *tally) { t.deleted++ })
}

// count calls use with the tally to itself.
func (c *cluster) count(use func(*tally)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	use(&c.tally)
}

// check is must for other goroutines. It overlooks a pod that is gone, and the end of the test.
func (c *cluster) check(err error) bool {
	if err != nil && !apierrors.IsNotFound(err) && c.t.Context().Err() == nil {
		c.t.Error(err)
	}
	return err == nil
}

func (c *cluster) setPhase(pod *v1.Pod, phase v1.PodPhase) {
	patch := fmt.Appendf(nil, `{"status": {"phase": %q}}`, phase)
	// A scheduler at full speed can keep the API server too busy for this.
	c.check(retry.OnError(retry.DefaultRetry, apierrors.IsTimeout, func() error {
		_, err := c.pods.Patch(c.t.Context(), pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	}))
}

func (c *cluster) deletePod(name string, graceSeconds int64) {
	c.check(c.pods.Delete(c.t.Context(), name, metav1.DeleteOptions{GracePeriodSeconds: &graceSeconds}))
}

// newPod takes descriptions as berthtest.Pod does.
func newPod(name string, descriptions ...string) *v1.Pod {
	pod := testpod.New(name, descriptions...)
	pod.UID = ""
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			containers[i].Image = "none"
		}
	}
	return pod
}

func (c *cluster) create(pod *v1.Pod) *v1.Pod {
	c.t.Helper()
	pod, err := c.pods.Create(c.t.Context(), pod, metav1.CreateOptions{})
	expect.NoError(c.t, err)
	return pod
}

func (c *cluster) awaitPod(name string, check func(*v1.Pod) error) (pod *v1.Pod) {
	c.t.Helper()
	eventually(c.t, func() (err error) {
		if pod, err = c.pods.Get(c.t.Context(), name, metav1.GetOptions{}); err != nil {
			return err
		}
		return check(pod)
	})
	return pod
}

func (c *cluster) awaitRunning(name string) *v1.Pod {
	c.t.Helper()
	return c.awaitPod(name, func(pod *v1.Pod) error {
		c.expectNoRefusal()
		return want(fmt.Sprint(name, pod.Status.Conditions), pod.Status.Phase, v1.PodRunning)
	})
}

func (c *cluster) awaitUnschedulable(name, reason string) {
	c.t.Helper()
	c.awaitPod(name, func(pod *v1.Pod) error {
		expect.NoError(c.t, want(name+"'s node", pod.Spec.NodeName, ""))
		conditions := fmt.Sprint(pod.Status.Conditions)
		return want(conditions+" has "+reason, strings.Contains(conditions, reason), true)
	})
}

func (c *cluster) expectNoRefusal() {
	c.t.Helper()
	var refusals []error
	c.count(func(t *tally) { refusals = t.refusals })
	expect.NoError(c.t, errors.Join(refusals...))
}

func (c *cluster) awaitPublished() {
	c.t.Helper()
	for _, n := range c.nodes {
		if n.publisher != nil {
			eventually(c.t, n.publisher.Healthy)
		}
	}
}
