package berth

// A Node has these terms in common with its planner.View, which describes their fields. They are types of their
// own, and no aliases, since to apidiff a type that moves to another package is a break.

import (
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

type (
	// Grant is what a pod holds. The zero value holds nothing.
	Grant planner.Grant
	// Place is what one container, or a pod as a whole, has to itself.
	Place planner.Place
	// PlaceOption says more about where a pod may go than its manifest does.
	PlaceOption planner.PlaceOption
	// DisruptionBudget says how many of some pods may be evicted.
	DisruptionBudget planner.DisruptionBudget
	// Eviction is one way to make room.
	Eviction planner.Eviction

	// Alignment says how well what a container has to itself goes together.
	Alignment = planner.Alignment
	// FitQuery says more about a dry run: pods to take for gone, and NUMA nodes to judge.
	FitQuery = planner.FitQuery
)

// Verdict is the answer of a dry run. See [planner.Verdict].
type Verdict struct {
	Refusal    *Refusal
	Grant      Grant
	Nodes      cpuset.CPUSet
	EverFits   bool
	Unsuitable []int
}

// MaxUnsuitable is the most NUMA nodes that a Verdict lists as unsuitable.
const MaxUnsuitable = planner.MaxUnsuitable

func (n *Node) grantOf(pod *ledger.Pod) Grant { return Grant(planner.GrantOf(n.Snapshot(), pod)) }

// Class returns the name of the pod's class, or "" if it has the node's own policy.
func (g Grant) Class() string { return planner.Grant(g).Class() }

// Containers returns the place of each container, in the order in which they start.
func (g Grant) Containers() (places []Place) {
	for _, place := range planner.Grant(g).Containers() {
		places = append(places, Place(place))
	}
	return places
}

// Container returns the place of one container. It is empty if the pod has none of that name.
func (g Grant) Container(name string) Place { return Place(planner.Grant(g).Container(name)) }

// PodLevel returns the allocation of a pod with pod-level resources, of which its containers'
// places are parts. It is empty if the pod has none.
func (g Grant) PodLevel() Place { return Place(planner.Grant(g).PodLevel()) }

// Alignments judges the pod's own allocation, if it has one, and then each container.
func (g Grant) Alignments() []Alignment { return planner.Grant(g).Alignments() }

// Near aligns containers with devices that Berth does not give out. See [planner.Near].
func Near(devices ...topology.OutsideDevice) PlaceOption {
	return PlaceOption(planner.Near(devices...))
}

// OnNode keeps all that the pod holds on one NUMA node, under any policy, or has it refused.
func OnNode(id int) PlaceOption { return PlaceOption(planner.OnNode(id)) }

func forPlanner(options []PlaceOption) (converted []planner.PlaceOption) {
	for _, option := range options {
		converted = append(converted, planner.PlaceOption(option))
	}
	return converted
}
