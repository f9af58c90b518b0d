package differential

// Here the two get the same pods for the same times, and neither is moved to the other's choices. From their
// first difference on they are in other states, so either can be the lucky one. A sequence that Berth loses must
// be such luck: put in the kubelet's state, Berth would have admitted each pod that it missed.

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/planner"
)

// A race is one sequence.
type race struct {
	*pair

	ourPods, theirPods int
	// parting is what first left the two in different states.
	parting string
	// unfair is a rule that the kubelet has broken, if it has.
	unfair string
	// theirState is the kubelet's, as a view. It is of no use once the kubelet has broken a rule.
	theirState *planner.View
}

func TestAdmitsNoFewerPodsWhenLeftToRunApart(t *testing.T) {
	var ourPods, theirPods int
	outcomes := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*sequences; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := runApart(t, dice{rand.New(rand.NewPCG(uint64(seed), 0))})
			ourPods += r.ourPods
			theirPods += r.theirPods
			switch why := cmp.Or(r.unfair, r.parting); {
			case r.ourPods > r.theirPods:
				outcomes["more pods"]++
			case r.ourPods == r.theirPods:
				outcomes["as many pods"]++
			case why == "":
				t.Errorf("Berth admits fewer pods from the same states")
			default:
				outcomes["fewer pods: "+why]++
				t.Logf("%d pods against %d: %s", r.ourPods, r.theirPods, why)
			}
		})
	}
	logCounts(t, outcomes)
	t.Logf("Berth admitted %d pods, and the kubelet %d", ourPods, theirPods)
	if ourPods < theirPods && *sequences >= 100 {
		t.Error("Berth admits fewer pods over the whole run")
	}
}

func runApart(t *testing.T, d dice) *race {
	r := &race{pair: newPair(t, d.setting())}
	r.theirState = r.node.View()
	for step := range stepsPerSequence {
		if len(r.pods) > 0 && d.oneIn(3) {
			pod := oneOf(d, r.pods...)
			r.remove(pod)
			r.theirState = r.theirState.Without(pod.UID)
			continue
		}
		r.offer(fmt.Sprint("p", step), d.pod(r.setting))
	}
	return r
}

func (r *race) offer(name string, containers []string) {
	tr := r.try(name, containers)
	r.parting = cmp.Or(r.parting, tr.difference())
	if tr.refusal == nil {
		r.ourPods++
		r.run(tr.pod)
	}
	if tr.reason != "" {
		expect.NoError(r.t, r.kubelet.Remove(tr.pod))
	} else {
		r.theirPods++
		r.followKubelet(tr)
	}
	if tr.refusal != nil && tr.reason != "" {
		r.pods = slices.DeleteFunc(r.pods, func(pod *v1.Pod) bool { return pod == tr.pod })
	}
	if r.unfair == "" && r.kubeletLostAGroup(r.theirState.Snapshot()) {
		r.unfair = "the kubelet has forgotten a set of memory nodes"
	}
}

// followKubelet enters a pod that the kubelet has admitted in its view.
func (r *race) followKubelet(tr *trial) {
	tr.before = r.theirState.Snapshot()
	r.unfair = cmp.Or(r.unfair, tr.kubeletsFault())
	r.kubelet.Run(tr.pod)
	if r.unfair != "" {
		return
	}
	if _, err := r.theirState.With(r.t.Context(), tr.pod); err != nil {
		tr.fail("in the kubelet's state too, Berth refuses the pod: %v", err)
	}
	places, _ := r.kubelet.Places(tr.pod)
	if tr.pod.Spec.Resources != nil {
		places = append(places, r.kubelet.PodLevel(tr.pod))
	}
	var err error
	r.theirState, err = r.theirState.WithAt(tr.pod, places...)
	if err != nil {
		tr.fail("the kubelet's place is none that a ledger can hold: %v", err)
	}
}

// difference says how the two have decided differently, if they have.
func (tr *trial) difference() string {
	switch {
	case tr.refusal != nil && tr.reason != "":
		return ""
	case tr.refusal == nil && tr.reason != "":
		return "Berth admitted a pod that the kubelet refused, and it took others' room"
	case tr.same():
		return ""
	case tr.hasInits():
		return "a pod with init containers got another place"
	case !tr.preferred && tr.config.TopologyManagerPolicy == "best-effort":
		return "a pod with no preferred set got another place"
	default:
		return "a pod got other CPUs under a CPU option"
	}
}
