package views

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
)

// A Simulation is the handle of a scheduler that has no API server and no real nodes. With such a handle the plugin
// watches nothing, and lets the simulation stand in for the nodes' publishers.
type Simulation interface {
	fwk.Handle
	Attach(Plugin)
}

// Plugin is what a simulation can ask of the scheduler's plugin. Calls must not overlap with a scheduling cycle.
type Plugin interface {
	// Publish replaces a node's view, which is nil unless the state is Usable or Stale.
	Publish(node string, state State, view *planner.View)
	// Settle has a node admit the pods that are bound or reserved there, and publish. It returns the new view, or nil
	// if the node has no usable one.
	Settle(info fwk.NodeInfo) *planner.View
	// NeedsPlace is false for a pod of which no node's planner takes notice.
	NeedsPlace(pod *v1.Pod) bool
	// Question returns a node's view, and the cycle's pod as that node would see it: with devices for its claims, if the
	// node has them. The pod is nil if it is invalid, or if the view is not usable.
	Question(ctx context.Context, cycle fwk.CycleState, info fwk.NodeInfo) (*planner.View, *state.Pod)
}
