package plugin_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testpod"
)

const wide = "cpu=6 memory=1Gi"

func TestARefusedPodIsRefusedAtEachTryUntilThereIsRoom(t *testing.T) {
	r := newRig(t)
	r.run(testpod.New("first", wholeNode), "api")
	pod := r.sandbox(testpod.New("second", wholeNode), "api")
	for range 3 {
		expectIn(t, r.create(pod), "TopologyAffinityError")
		expect.Equal(t, r.Node().Snapshot().Pod("second"), nil)
	}
	r.end("first")
	expect.Equal(t, r.create(pod), "4-7/1/-1")
}

func TestAPodThatRanWithoutTheAgentRestartsInTheSharedPool(t *testing.T) {
	r := newRig(t)
	r.run(testpod.New("pinned", two), "api")
	r.stop()
	r.run(testpod.New("wide", wide), "api")
	r.start()
	expect.Equal(t, r.create(r.exit("wide")), "0,3-7//1")
	r.awaitFinding("unpinned fault=false default/wide: it runs in the shared pool: TopologyAffinityError")
}

// The scheduler takes a view for stale that lacks a Running pod.
func TestAPodBetweenTwoRunsIsPlacedWhenTheAgentComes(t *testing.T) {
	r := newRig(t)
	r.stop()
	pod := testpod.New("crashing", two)
	pod.Status.Phase = v1.PodRunning
	r.run(pod, "api")
	sandbox := r.exit("crashing")
	r.start()
	expect.Eventually(t, "its place", func() bool { return r.Node().Snapshot().Usage().CPUs.Len() == 2 })
	expect.Equal(t, r.create(sandbox), "1-2/0/-1")
}

// After its init container has ended, only the pod's status shows that it has run.
func TestAPodThatHasBegunGoesOnInTheSharedPool(t *testing.T) {
	r := newRig(t)
	pod := testpod.New("wide", "init "+two, wide)
	pod.Status.InitContainerStatuses = []v1.ContainerStatus{{Name: "c0", ContainerID: "containerd://init"}}
	expect.Equal(t, r.run(pod, "api"), "0-7//1")
}

func TestOnlyANodeCriticalPodIsSparedARefusal(t *testing.T) {
	r := newRig(t)
	withPriority := func(class string) *v1.Pod {
		pod := testpod.New(class, wide)
		pod.Spec.PriorityClassName = class
		return pod
	}
	expect.Equal(t, r.run(withPriority("system-node-critical"), "api"), "0-7//1")
	expectIn(t, r.run(withPriority("high"), "api"), "TopologyAffinityError")
}

func TestAPinnedContainerRestartsInItsPlaceWhileTheDiskHangs(t *testing.T) {
	r, unstuck := newRig(t), make(chan struct{})
	defer close(unstuck)
	r.run(testpod.New("a", two), "api")
	r.disk.SetHook(func(faultfs.Op) error { <-unstuck; return nil })
	r.sandbox(testpod.New("stuck", two), "api")
	expect.Equal(t, r.create(r.exit("a")), "1-2/0/-1")
}
