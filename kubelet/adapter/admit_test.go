package adapter

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
)

const wholeNode = "cpu=4 memory=1Gi"

func TestAPodThatALaterHandlerRejectsStandsInNobodysWay(t *testing.T) {
	r := newRig(t)
	var refusals atomic.Int32
	r.node.Observe(func(e ledger.Event) {
		if e.Kind == ledger.AdmissionEnded && e.Err != nil {
			refusals.Add(1)
		}
	})
	r.add(testpod.New("rejected", wholeNode))
	r.remove("rejected")
	r.add(testpod.New("next", wholeNode))
	expect.Equal(t, refusals.Load(), 0) // the room is made first, so no refusal can be out of date
}

func TestASweepUnderWayDoesNotShieldARejectedPod(t *testing.T) {
	r, listing := newRig(t), make(chan struct{}, 1)
	r.change(func() {
		r.onListing = func() {
			select {
			case listing <- struct{}{}:
			default:
			}
			pause := time.Duration(r.listings) * 20 * time.Millisecond // so that the sweeps end in the order in which they began
			r.mu.Unlock()
			defer r.mu.Lock()
			time.Sleep(pause)
		}
	})
	r.add(testpod.New("rejected", wholeNode))
	<-listing
	r.remove("rejected")
	r.add(testpod.New("next", wholeNode))
}

func TestASweepKeepsAContainerThatIsBeingCreated(t *testing.T) {
	r := newRig(t)
	pod := r.add(testpod.New("n", "burstable cpu=1"))
	_, err := r.GetResources(t.Context(), pod, &pod.Spec.Containers[0])
	expect.NoError(t, err)
	r.sweep(t.Context())
	expect.Equal(t, len(r.node.Snapshot().Pod("n").Runs()), 1)

	expect.NoError(t, r.UnprepareDynamicResources(t.Context(), pod)) // the creation has failed
	expect.Equal(t, r.node.Snapshot().Pod("n"), nil)
}

// exitSoon has a container exit after a few more listings.
func (r *rig) exitSoon(id string) {
	r.change(func() {
		exitsAt := r.listings + 4
		r.onListing = func() {
			if r.listings >= exitsAt {
				r.containers[id].State = runtimeapi.ContainerState_CONTAINER_EXITED
			}
		}
	})
}

func TestAdmissionWaitsForATerminationWithinOneBudget(t *testing.T) {
	r := newRig(t)
	id := r.run(r.add(testpod.New("old", wholeNode)))
	refused := r.ask(lifecycle.AddOperation, testpod.New("rival", wholeNode))
	expect.Equal(t, refused.Reason, "TopologyAffinityError")
	expect.Equal(t, r.admissionWait.waited < waitBudget, true) // the pod in its way is not going

	r.remove("old")
	r.exitSoon(id)
	r.run(r.add(testpod.New("heir", wholeNode)))

	r.remove("heir")
	refused = r.ask(lifecycle.AddOperation, testpod.New("first", wholeNode))
	expect.Equal(t, strings.Contains(refused.Message, "without default/heir (terminating)"), true)
	deadline, end := r.admissionWait.begin()
	end(0)
	expect.Equal(t, time.Until(deadline) <= 0, true) // the rest of the batch does not wait
}

func TestAPodGetsItsHintedPlaceFromAPodThatHasGone(t *testing.T) {
	r := newRig(t)
	hinted := func(name string) *v1.Pod {
		pod := testpod.New(name, "cpu=2 memory=1Gi")
		hint := `{"uid":"` + name + `","places":[{"container":"c0","nodes":"1","cpus":"6-7","mems":"1"}]}`
		pod.Annotations = map[string]string{planner.HintAnnotation: hint}
		return pod
	}
	r.add(hinted("ignored"))
	expect.Equal(t, r.node.Snapshot().Pod("ignored").CPUs().String(), "1-2")
	r.remove("ignored")
	expect.NoError(t, r.node.Release(t.Context(), "ignored"))
	expect.NoError(t, r.Close())
	r.followHints = true
	r.boot()

	id := r.run(r.add(hinted("old")))
	r.awaitCPUs(id, "6-7")
	r.remove("old")
	r.exitSoon(id)
	r.add(hinted("heir"))
	expect.Equal(t, r.node.Snapshot().Pod("heir").CPUs().String(), "6-7")

	r.run(r.active[len(r.active)-1])
	r.change(func() { r.onListing = nil })
	r.remove("heir")
	r.add(hinted("rival"))
	expect.Equal(t, r.admissionWait.waited < waitBudget/2, true) // that is left for pods that lack room
	expect.Equal(t, r.node.Snapshot().Pod("rival").CPUs().String(), "1-2")
}

func TestNothingIsFreedUntilTheKubeletHasAllItsPods(t *testing.T) {
	r := newRig(t)
	neighbour := r.run(r.add(testpod.New("neighbour", "burstable cpu=1")))
	r.add(testpod.New("from-the-api", wholeNode))
	expect.NoError(t, r.Close())
	r.change(func() { r.active, r.unready = nil, true })

	r.boot()
	expect.Equal(t, r.ask(lifecycle.AddOperation, testpod.New("static", wholeNode)).Admit, false)
	r.run(r.add(testpod.New("small", "cpu=1 memory=1Gi")))
	r.awaitCPUs(neighbour, "0,2-3")
}

func TestContainersOffTheUsualPath(t *testing.T) {
	r := newRig(t)
	starting := r.add(testpod.New("starting", "burstable cpu=1"))
	slow := r.create(starting, &starting.Spec.Containers[0])
	pinned := r.add(testpod.New("pinned", wholeNode))
	expect.Eventually(t, "a move", func() bool { return len(r.node.PendingMoves()) == 1 })
	r.set(slow, runtimeapi.ContainerState_CONTAINER_RUNNING)
	id := r.run(pinned)
	r.awaitCPUs(slow, "0-3")

	pinned = pinned.DeepCopy()
	pinned.Spec.EphemeralContainers = []v1.EphemeralContainer{{EphemeralContainerCommon: v1.EphemeralContainerCommon{Name: "debug"}}}
	debug := r.create(pinned, &v1.Container{Name: "debug"})
	r.set(debug, runtimeapi.ContainerState_CONTAINER_RUNNING)
	r.awaitCPUs(debug, "0-3")
	r.add(testpod.New("small", "cpu=1 memory=1Gi"))
	r.awaitCPUs(debug, "0,2-3")

	// A static pod that comes back under its old UID is started without an admission.
	r.set(id, runtimeapi.ContainerState_CONTAINER_EXITED)
	r.set(debug, runtimeapi.ContainerState_CONTAINER_EXITED)
	hooks := r.InternalContainerLifecycle(klog.Background())
	expect.NoError(t, errors.Join(hooks.PostStopContainer(klog.Background(), id), hooks.PostStopContainer(klog.Background(), debug), r.UnprepareDynamicResources(t.Context(), pinned)))
	r.awaitCPUs(slow, "0,2-7")
	r.awaitCPUs(r.run(pinned), "4-7")
}
