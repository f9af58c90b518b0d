package scheduler

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/views"
	"github.com/berth/berth/state"
)

// simulated is a views.Plugin.
type simulated struct{ *plugin }

func (s simulated) Publish(node string, viewState views.State, view *planner.View) {
	s.node(node).report.Store(&report{view: view, state: viewState})
}

// Settle takes the forecast as true. What still differs from the scheduler's pods then lingers, as after some reviews.
func (s simulated) Settle(info fwk.NodeInfo) *planner.View {
	n := s.node(info.Node().Name)
	r := n.report.Load()
	if r.state != views.Usable {
		return nil
	}
	pods := make([]*v1.Pod, len(info.GetPods()))
	for i, podInfo := range info.GetPods() {
		pods[i] = podInfo.GetPod()
	}
	view := s.newForecast(r, pods, nil, nil).view
	for _, pod := range s.reservations.podsOn(n.name) {
		s.reservations.forget(pod)
	}
	n.report.Store(&report{view: view, state: views.Usable, lingering: sets.New(disagreements(view, pods)...)})
	return view
}

func (simulated) NeedsPlace(pod *v1.Pod) bool { return needsPlace(pod) }

func (s simulated) Question(ctx context.Context, cycleState fwk.CycleState, info fwk.NodeInfo) (*planner.View, *state.Pod) {
	n := s.node(info.Node().Name)
	r := n.report.Load()
	c, err := readCycle(cycleState)
	if err != nil || r.state != views.Usable {
		return nil, nil
	}
	if claimed := s.choicesOn(ctx, c, n, r, info); claimed != nil {
		return r.view, claimed.allocations[0].applyTo(c.entry)
	}
	return r.view, c.entry
}
