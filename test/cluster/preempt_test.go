package cluster

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/agent/internal/publish"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
)

const highestPriority = 9

func (c *cluster) definePriorities() {
	for value := range int32(highestPriority + 1) {
		priority := &schedulingv1.PriorityClass{Value: value}
		priority.Name = fmt.Sprint("p", value)
		_, err := c.client.SchedulingV1().PriorityClasses().Create(c.t.Context(), priority, metav1.CreateOptions{})
		expect.NoError(c.t, err)
	}
}

func (c *cluster) createWithPriority(priority int, pod *v1.Pod) {
	c.t.Helper()
	pod.Spec.PriorityClassName = fmt.Sprint("p", priority)
	eventually(c.t, func() error { // the API server learns of a class a moment after its creation
		_, err := c.pods.Create(c.t.Context(), pod, metav1.CreateOptions{})
		return err
	})
}

// The least important pods are on both NUMA nodes, and the views show an eviction only after seconds.
func TestAPreemptionEvictsFromOneNUMANodeAndOnlyOnce(t *testing.T) {
	c := startCluster(t)
	c.definePriorities()
	numaNodes := map[string]string{}
	for i := range 3 {
		n := c.addNode(fmt.Sprint("node-", i), nodeConfig{
			Config:     followingHints(t, testnode.Small),
			beforeCall: func(r *http.Request) error { sleep(r.Context(), 2*time.Second); return nil },
		})
		for k, priority := range []int{1, 3, 5, 2, 4, 6, 7} {
			pod := newPod(fmt.Sprint("low-", i, "-", k), "cpu=2 memory=1Gi")
			pod.Spec.NodeName = n.object.Name
			c.createWithPriority(priority, pod)
			pod = c.awaitRunning(pod.Name)
			numaNodes[pod.Name] = fmt.Sprint(n.object.Name, "/", n.Snapshot().Pod(pod.UID).Containers[0].Nodes)
		}
	}
	c.awaitPublished()
	c.startScheduler(schedulerConfig{})

	c.createWithPriority(highestPriority, newPod("high", "cpu=6 memory=1Gi"))
	high := c.awaitRunning("high")
	left, err := c.pods.List(t.Context(), metav1.ListOptions{})
	expect.NoError(t, err)
	for _, pod := range left.Items {
		if pod.DeletionTimestamp == nil {
			delete(numaNodes, pod.Name)
		}
	}
	evictedFrom := sets.New[string]()
	for _, numaNode := range numaNodes {
		evictedFrom.Insert(numaNode)
	}
	own := fmt.Sprint(high.Spec.NodeName, "/", c.nodeOf(high).Snapshot().Pod(high.UID).Containers[0].Nodes)
	if len(numaNodes) != 3 || !evictedFrom.Equal(sets.New(own)) {
		t.Errorf("the pod is on %s, and its victims were %v", own, numaNodes)
	}
}

// Many candidates have no victim here, and the views change as fast as they can.
func TestPreemptionsAmongChangingViews(t *testing.T) {
	const pods = 300
	random := rand.New(rand.NewPCG(*seed, 0))
	c := startCluster(t)
	c.definePriorities()
	c.started = c.endSoon
	for i := range 8 {
		c.addNode(fmt.Sprint("node-", i), nodeConfig{
			Config:     followingHints(t, testnode.Small),
			gpus:       2,
			publishing: publish.Config{Interval: 5 * time.Millisecond},
		})
	}
	c.awaitPublished()
	s := c.startScheduler(schedulerConfig{})
	eventually(t, func() error { return s.hasViews(t.Context(), "usable", 8) })
	for i := range pods {
		container := fmt.Sprintf("cpu=%d memory=1Gi %s=%d", 1+random.IntN(5), gpu, random.IntN(4)/3)
		c.createWithPriority(random.IntN(highestPriority), newPod(fmt.Sprint("pod-", i), container))
		time.Sleep(40 * time.Millisecond)
	}
	eventually(t, func() error {
		c.expectNoRefusal()
		left, err := c.pods.List(t.Context(), metav1.ListOptions{FieldSelector: "status.phase=Pending"})
		expect.NoError(t, err)
		return want("pending pods", len(left.Items), 0)
	})
	victims, err := s.metric(t.Context(), "scheduler_preemption_victims_sum")
	expect.NoError(t, err)
	t.Logf("%v victims", victims)
	expect.NoError(t, want("there were victims", victims > 0, true))
}
