package explain

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/class"
	"github.com/berth/berth/history"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// maxClasses bounds how many other classes are tried.
const maxClasses = 32

// Refusal adds to an explanation what stood between a pod and its admission. The record has what the pod asked for.
func Refusal(e *render.Explanation, before *planner.View, record history.Record) {
	q := ask(before, record.Pod)
	q.request.NamedClass = cmp.Or(record.NamedClass, record.Pod.ClassName()) // a record has no labels
	placed, refusal := q.answer()
	if refusal == nil { // the cause lay elsewhere
		if resource := unoffered(placed); resource != "" {
			e.Why = []string{fmt.Sprintf("no device plugin offered %s", resource)}
		} else {
			e.Places = render.PlacesOf(before.Snapshot(), placed)
		}
		return
	}
	for _, pod := range q.inTheWay() {
		e.InTheWay = append(e.InTheWay, render.EventOf(history.Record{Time: record.Time, Kind: render.Held, Pod: pod}))
	}
	if e.InTheWay != nil {
		e.Remedies = []string{"the end of the pods that were in its way"}
	} else if record.Reason != ledger.InvalidClass {
		e.Why = []string{"no other pod was to blame: it would not have fitted without them either"}
	}
	e.Remedies = append(e.Remedies, q.changes(refusal)...)
}

// Remedies is Refusal for a pod that has not reached the node. The refusal is nil if the pod fits. Otherwise the pod
// would fit without all the pods in the way, or with any one of the changes.
func Remedies(view *planner.View, request *ledger.Pod) (refusal *ledger.Refusal, inTheWay []*ledger.Pod, changes []string) {
	q := ask(view, request)
	if _, refusal = q.answer(); refusal == nil {
		return nil, nil, nil
	}
	for _, c := range view.Config().Classes.Classes {
		if c.Name == refusal.Class {
			q.request.Class = &c
		}
	}
	return refusal, q.inTheWay(), q.changes(refusal)
}

// changes are to the pod's requests, to its policy, or to its class.
func (q question) changes(refusal *ledger.Refusal) []string {
	if refusal.Reason == ledger.InvalidClass {
		return q.otherClasses()
	}
	return slices.Concat(q.smallerRequests(refusal), q.looserPolicies(), q.otherClasses())
}

// unoffered returns a resource that the planner has ignored, since no plugin offers it.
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

// inTheWay returns pods that would all have had to go. None of them is needless.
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
		if q.view.Planner().Config().StockKubelet && strings.HasPrefix(loosening.setting, "a class") {
			continue
		}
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
