package berth

import (
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// The terms that a Node shares with its [planner.View], which describes them.
type (
	// Grant is what a pod holds.
	Grant = planner.Grant
	// Place is what one container, or a pod as a whole, has to itself.
	Place = planner.Place
	// Alignment says how well what a container has to itself goes together.
	Alignment = planner.Alignment
	// PlaceOption says more about where a pod may go than its manifest does.
	PlaceOption = planner.PlaceOption
	// FitQuery says more about a dry run: pods to take for gone, and NUMA nodes to judge.
	FitQuery = planner.FitQuery
	// Verdict is the answer of a dry run.
	Verdict = planner.Verdict
	// DisruptionBudget says how many of some pods may be evicted.
	DisruptionBudget = planner.DisruptionBudget
	// Eviction is one way to make room.
	Eviction = planner.Eviction
)

// MaxUnsuitable is the most NUMA nodes that a Verdict lists as unsuitable.
const MaxUnsuitable = planner.MaxUnsuitable

// Near aligns containers with devices that Berth does not give out. See [planner.Near].
func Near(devices ...topology.OutsideDevice) PlaceOption { return planner.Near(devices...) }

// OnNode keeps all that the pod holds on one NUMA node, under any policy, or has it refused.
func OnNode(id int) PlaceOption { return planner.OnNode(id) }
