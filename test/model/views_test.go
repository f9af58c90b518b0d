package model_test

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
)

func (h *history) fit(view *planner.View, manifest *v1.Pod) planner.Verdict {
	verdict, err := view.Fit(h.t.Context(), manifest, planner.FitQuery{})
	h.must(err)
	return verdict
}

func describe(verdict planner.Verdict) string {
	if verdict.Refusal != nil {
		return fmt.Sprintf("the refusal %s (ever fits: %t)", verdict.Refusal.Reason, verdict.EverFits)
	}
	return fmt.Sprint(verdict.Grant.PodLevel(), verdict.Grant.Containers())
}

// randomShape has several small containers, which leave the planner many equally good places to choose from.
func (h *history) randomShape() (shape []string) {
	for _, kind := range []string{"init", pick(h, "init", "sidecar", "app"), "app"} {
		cpus, memory := pick(h, "500m", "1", "2", "4"), pick(h, 1, 1, 10, 16)
		shape = append(shape, fmt.Sprintf("%s cpu=%s memory=%dGi", kind, cpus, memory))
	}
	return shape
}

// comparePlans plans a pod of each shape, and as many random ones, on both views.
func (h *history) comparePlans(live, other *planner.View, what string) {
	probes := slices.Clone(shapes)
	for range shapes {
		probes = append(probes, h.randomShape())
	}
	for _, shape := range probes {
		className := testclass.Name(h.IntN)
		manifest := testpod.InClass(className, "probe", shape...)
		if got, want := describe(h.fit(other, manifest)), describe(h.fit(live, manifest)); got != want {
			h.fail(fmt.Sprintf("%s plans differently: %q of class %q gets %s, and not %s", what, shape, className, got, want))
		}
	}
}

func (h *history) compareWithDecodedView() {
	live := h.node.View()
	encoded, err := live.Encode()
	h.must(err)
	decoded, err := planner.Decode(encoded)
	h.must(err)
	h.comparePlans(live, decoded, "a decoded view")
}

func (h *history) compareWithRestart() {
	h.settle()
	h.note("restart with nothing changed")
	live := h.node.View()
	h.restartSettled()
	h.checkNothingTaken(live.Snapshot())
	// The start gives an unpinned pod what others have released.
	if len(h.node.Report().Displaced) == 0 {
		h.comparePlans(live, h.node.View(), "a restarted node")
	}
}
