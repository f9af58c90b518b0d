package explain

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// maxClasses bounds how many other classes are tried.
const maxClasses = 32

// Obstacles is what stood between a pod and its admission.
type Obstacles struct {
	// InTheWay are pods that would all have had to go. None of them is needless.
	InTheWay []*ledger.Pod
	// Remedies would each have let it in.
	Remedies []string
	// Place is set if the planner admits it on that state, so that the cause lay elsewhere.
	Place *ledger.Pod
	// Unoffered may be set with Place. It is a resource that the planner has ignored, since no plugin offers it.
	Unoffered v1.ResourceName
}

// Refusal is given what the pod asked for, and the class that it named.
func Refusal(before *planner.View, pod *ledger.Pod, namedClass string) (o Obstacles) {
	q := ask(before, pod)
	q.request.NamedClass = namedClass
	var refusal *ledger.Refusal
	if o.Place, refusal = q.answer(); refusal == nil {
		o.Unoffered = unoffered(o.Place)
		return o
	}
	o.InTheWay = q.inTheWay()
	if o.InTheWay != nil {
		o.Remedies = append(o.Remedies, "the end of the pods that were in its way")
	}
	if refusal.Reason != ledger.InvalidClass {
		o.Remedies = slices.Concat(o.Remedies, q.smallerRequests(refusal), q.looserPolicies())
	}
	o.Remedies = append(o.Remedies, q.otherClasses()...)
	return o
}

func unoffered(placed *ledger.Pod) v1.ResourceName {
	for _, c := range placed.Containers {
		for _, amount := range c.Demand.Devices {
			if c.Grant(amount.Resource) == nil && c.Outside == nil {
				return amount.Resource
			}
		}
	}
	return ""
}

func (q question) inTheWay() []*ledger.Pod {
	urgent := q.request.Clone()
	urgent.Priority = math.MaxInt32
	_, evictions, err := q.view.Preempt(urgent, placement.PreemptQuery{Alternatives: 1})
	if err != nil {
		return nil
	}
	return evictions[0].Victims
}

// smallerRequests lowers each resource at fault in the container at fault.
func (q question) smallerRequests(refusal *ledger.Refusal) (remedies []string) {
	at := slices.IndexFunc(q.request.Containers, func(c ledger.Container) bool { return c.Name == refusal.Container })
	if len(q.request.Containers) == 1 {
		at = 0
	}
	if at < 0 || q.request.PodLevel != nil {
		return nil
	}
	for _, s := range append([]ledger.Shortfall{refusal.Shortfall}, refusal.Alongside...) {
		if most := q.mostThatFits(at, s); most > 0 {
			amount := ledger.Shortfall{Resource: s.Resource}.Format(most)
			name := q.request.Containers[at].Name
			remedies = append(remedies, fmt.Sprintf("a request for %s of %s in container %s", amount, s.Resource, name))
		}
	}
	return remedies
}

// mostThatFits returns the largest smaller request that fits, or 0. It tries each NUMA node's free amount and their
// sum. For CPUs it also tries up to three fewer, which may make whole cores.
func (q question) mostThatFits(container int, s ledger.Shortfall) int64 {
	var total int64
	amounts := []int64{s.Requested}
	for _, free := range s.Free {
		amounts = append(amounts, free.Quantity)
		total += free.Quantity
	}
	amounts = append(amounts, total)
	if s.Resource == v1.ResourceCPU {
		for _, amount := range amounts {
			amounts = append(amounts, amount-1, amount-2, amount-3)
		}
	}
	slices.Sort(amounts)
	isNoSmaller := func(amount int64) bool { return amount <= 0 || amount >= s.Requested }
	amounts = slices.DeleteFunc(slices.Compact(amounts), isNoSmaller)
	for _, amount := range slices.Backward(amounts[max(len(amounts)-4*maxNodes, 0):]) {
		smaller := question{q.view, q.request.Clone()}
		demand := &smaller.request.Containers[container].Demand
		less := ledger.Amounts{{Resource: s.Resource, Quantity: s.Requested - amount}}
		if s.Resource == v1.ResourceCPU {
			demand.CPUs = int(amount)
		}
		demand.Memory = demand.Memory.Minus(less)
		demand.Devices = demand.Devices.Minus(less)
		if smaller.fits() {
			return amount
		}
	}
	return 0
}

func (q question) looserPolicies() (remedies []string) {
	for _, loosening := range []struct {
		setting string
		apply   func(*class.Class)
	}{
		{"the topology scope container", func(c *class.Class) { c.TopologyScope = topology.ScopeContainer }},
		{"the topology policy best-effort", func(c *class.Class) { c.TopologyPolicy = topology.PolicyBestEffort }},
		{"no CPU policy options", func(c *class.Class) { c.CPUOptions = &class.CPUOptions{} }},
		{"a class with any kind of CPU", func(c *class.Class) { c.CPUKind = "" }},
		{"a class with devicePairing: preferred", func(c *class.Class) { c.DevicePairing = class.Preferred }},
		{"a class with memory: unpinned", func(c *class.Class) { c.Memory = class.Unpinned }},
		{"a class with topologyPolicy: fewest-numa-nodes and memory: split", func(c *class.Class) {
			c.TopologyPolicy = class.FewestNUMANodes
			c.Memory = class.Split
		}},
	} {
		changed := *cmp.Or(q.request.Class, &class.Class{})
		changed.Name = ""
		loosening.apply(&changed)
		if looser, valid := q.under(changed); valid && looser.fits() {
			remedies = append(remedies, loosening.setting)
		}
	}
	return remedies
}

func (q question) otherClasses() (remedies []string) {
	classes := q.view.Planner().Config().Classes.Classes
	for _, c := range classes[:min(len(classes), maxClasses)] {
		other := question{q.view, q.request.Clone()}
		other.request.NamedClass = c.Name
		if other.fits() {
			remedies = append(remedies, fmt.Sprintf("the annotation %s: %s", class.Annotation, c.Name))
		}
	}
	return remedies
}
