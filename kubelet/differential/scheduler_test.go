package differential

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
)

// A tally counts how a scheduler's verdicts on one kind of pod have turned out.
type tally struct{ passed, passedAndRefused, filtered, filteredAndAdmitted int }

// A forecast is the verdicts from one source of views.
type forecast struct{ oneContainer, rest tally }

func (f *forecast) add(pod *v1.Pod, passes, admitted bool) {
	t := &f.rest
	if len(pod.Spec.InitContainers)+len(pod.Spec.Containers) == 1 {
		t = &f.oneContainer
	}
	switch {
	case passes && admitted:
		t.passed++
	case passes:
		t.passed++
		t.passedAndRefused++
	case admitted:
		t.filtered++
		t.filteredAndAdmitted++
	default:
		t.filtered++
	}
}

func (f *forecast) check(t *testing.T, source string) {
	t.Helper()
	t.Logf("%s: one container %+v, the rest %+v", source, f.oneContainer, f.rest)
	for _, kind := range []tally{f.oneContainer, f.rest} {
		if 100*kind.passedAndRefused >= kind.passed {
			t.Errorf("%s: the kubelet refuses 1%% or more of the pods that are passed", source)
		}
	}
	if 100*(f.oneContainer.filteredAndAdmitted+f.rest.filteredAndAdmitted) >= f.oneContainer.passed+f.rest.passed {
		t.Errorf("%s: too many pods are filtered out that the kubelet admits", source)
	}
}

// The scheduler's Filter is Fit on a published view. One view here has all that the kubelet holds. The other has
// what podresources shows, as the observer's does.
func TestTheKubeletAdmitsWhatTheSchedulerPasses(t *testing.T) {
	var fromWhole, fromObserved forecast
	for seed := *firstSeed; seed < *firstSeed+*sequences; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			d := dice{rand.New(rand.NewPCG(uint64(seed), 0))}
			p := newPair(t, d.setting())
			whole, err := p.node.View().OnStockKubelet(nil)
			expect.NoError(t, err)
			observed := p.node.View()
			var estimated *planner.View
			for step := 0; step < stepsPerSequence && !p.kubeletLostAGroup(whole.Snapshot()); step++ {
				estimated, err = observed.OnStockKubelet(estimated)
				expect.NoError(t, err)
				if len(p.pods) > 0 && d.oneIn(3) {
					pod := oneOf(d, p.pods...)
					p.remove(pod)
					whole = whole.Without(pod.UID)
					observed = observed.Without(pod.UID)
					continue
				}
				pod := testpod.New(fmt.Sprint("p", step), d.pod(p.setting)...)
				admitted := p.kubelet.Admit(t.Context(), pod).Admit
				fromWhole.add(pod, p.passes(whole, pod), admitted)
				fromObserved.add(pod, p.passes(estimated, pod), admitted)

				all, shown := p.startAndRead(pod)
				with, err := whole.WithAt(pod, all...)
				if !admitted || err != nil { // the ledger has no form for some of the kubelet's faults
					p.remove(pod)
					continue
				}
				whole = with
				observed, err = observed.WithAt(pod, shown...)
				expect.NoError(t, err)
				p.pods = append(p.pods, pod)
			}
		})
	}
	fromWhole.check(t, "with all that the kubelet holds")
	fromObserved.check(t, "with what podresources shows")
	if fromWhole.oneContainer.passedAndRefused > 0 {
		t.Error("the kubelet refuses a one-container pod that is passed on a view with all that it holds")
	}
}

func (p *pair) passes(view *planner.View, pod *v1.Pod) bool {
	view, err := view.ForScheduling()
	expect.NoError(p.t, err)
	verdict, err := view.Fit(p.t.Context(), pod, planner.FitQuery{})
	expect.NoError(p.t, err)
	return verdict.Refusal == nil
}

// startAndRead returns a pod's places, and those of them that podresources shows.
func (p *pair) startAndRead(pod *v1.Pod) (all, shown []planner.Place) {
	p.kubelet.Run(pod)
	places, _ := p.kubelet.Places(pod)
	if pod.Spec.Resources != nil {
		places = append(places, p.kubelet.PodLevel(pod))
	}
	for _, place := range places {
		isInit := func(c v1.Container) bool { return c.Name == place.Container && c.RestartPolicy == nil }
		if !slices.ContainsFunc(pod.Spec.InitContainers, isInit) {
			shown = append(shown, place)
		}
	}
	return places, shown
}
