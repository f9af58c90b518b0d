package placement

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// refuse keeps the first failure. Explaining one costs searches, so later ones are not even worked out.
func (a *attempt) refuse(explain func() *state.Refusal) {
	if a.refusal == nil && a.snapshot == nil {
		a.refusal = &state.Refusal{}
	} else if a.refusal == nil {
		a.refusal = explain()
	}
}

func (a *attempt) newRefusal(reason state.Reason, s *seat, detail string, shortfall state.Shortfall) *state.Refusal {
	return &state.Refusal{Reason: reason, Pod: a.pod.String(), Container: s.name, Detail: detail, Shortfall: shortfall}
}

// shortfall lists what is free on each node that has the resource at all.
func (a *attempt) shortfall(resource v1.ResourceName, need, capacity topology.Need) state.Shortfall {
	free := make([]state.NodeAmount, 0, a.layout.Nodes().Len())
	for id := range a.layout.Nodes().All() {
		if capacity.On(id) > 0 {
			free = append(free, state.NodeAmount{Node: id, Quantity: need.On(id)})
		}
	}
	return state.Shortfall{Resource: resource, Requested: need.Amount, Free: free}
}

func (a *attempt) shortfalls(q *question, from, to int) (all []state.Shortfall) {
	for i := from; i < to; i++ {
		all = append(all, a.shortfall(q.claims[i].resource, q.Needs[i], q.claims[i].capacity))
	}
	return all
}

func (a *attempt) cpuShortage(s *seat, cause error) *state.Refusal {
	reason := state.UnexpectedAdmissionError
	if errors.Is(cause, cpumanager.ErrWholeCores) {
		reason = state.SMTAlignmentError
	}
	count := s.demand.CPUs
	return a.newRefusal(reason, s, cause.Error(), a.shortfall(v1.ResourceCPU, a.cpu.Need(count, s.room.cpus), a.cpu.Capacity(count)))
}

func (a *attempt) deviceShortage(s *seat, request state.Amount) *state.Refusal {
	stock := s.room.stockOf(request.Resource)
	need := a.devices.Need(stock.Inventory, request.Quantity, stock.free)
	shortfall := a.shortfall(request.Resource, need, a.devices.Capacity(stock.Inventory, request.Quantity))
	if len(stock.Classes) == 0 || stock.Classes[0].Nodes.IsEmpty() {
		shortfall.Free = append(shortfall.Free, state.NodeAmount{Node: state.NoNode, Quantity: int64(stock.free.Len()) - need.Supply(a.layout.Nodes())})
	}
	return a.newRefusal(state.UnexpectedAdmissionError, s, "too few devices are free"+unhealthy(stock.Inventory), shortfall)
}

func unhealthy(inventory *state.Inventory) string {
	if count := len(inventory.Devices) - inventory.Healthy.Len(); count > 0 {
		return fmt.Sprintf(" (%d of %d are unhealthy)", count, len(inventory.Devices))
	}
	return ""
}

func (a *attempt) memoryShortage(s *seat) *state.Refusal {
	q := a.ask(state.Demand{Memory: s.demand.Memory}, nil, s.room, nil)
	ungrouped := topology.Query{Needs: q.Needs, Open: a.open()}
	if nodes := a.search.Narrowest(&ungrouped); nodes != nil {
		return a.blame(state.UnexpectedAdmissionError, s, a.groupInTheWay(s, nodes), q, 0, len(q.Needs))
	}
	short := slices.IndexFunc(q.Needs, func(need topology.Need) bool { return need.Supply(ungrouped.Open) < need.Amount })
	return a.blame(state.UnexpectedAdmissionError, s, "too little memory is free", q, short, short+1)
}

// blame makes a refusal about a range of the question's needs.
func (a *attempt) blame(reason state.Reason, s *seat, detail string, q *question, from, to int) *state.Refusal {
	all := a.shortfalls(q, from, to)
	refusal := a.newRefusal(reason, s, detail, all[0])
	refusal.Alongside = all[1:]
	return refusal
}

// misalignment explains why there is no preferred set.
func (a *attempt) misalignment(s *seat, q *question, shapes []shape) *state.Refusal {
	blame := func(from, to int, format string, values ...any) *state.Refusal {
		detail := fmt.Sprintf("cannot be aligned under %s: ", a.policy) + fmt.Sprintf(format, values...) + describeAnchors(s.anchors)
		return a.blame(state.TopologyAffinityError, s, detail, q, from, to)
	}
	var widths []string
	for i := range q.resources() {
		from, to := q.needsOf(i)
		width := a.width(q, i)
		// Of several types of memory, name the one that is short by itself, if one is.
		for k := from; k < to && to-from > 1; k++ {
			if a.search.Best(&topology.Query{Needs: q.Needs[k : k+1], Open: a.open()}, max(width, 1)) == nil &&
				(width > 0 || a.search.Width(q.claims[k].capacity) == 0) {
				from, to = k, k+1
			}
		}
		resource := q.claims[from].resource
		switch {
		case width == 0:
			return blame(from, to, "the machine has too little %s even when empty", resource)
		case width > 1 && a.policy == topology.PolicySingleNUMANode:
			return blame(from, to, "%s takes %s even on an empty machine", resource, countNodes(width))
		case len(shapes) == 0:
			widths = append(widths, fmt.Sprintf("%s takes %s", resource, countNodes(width)))
		case a.search.Best(&topology.Query{Needs: q.Needs[from:to], Open: a.open()}, shapes[0].size) == nil:
			return blame(from, to, "no set of %s has enough %s free%s", countNodes(shapes[0].size), resource, a.healthOf(resource))
		}
	}
	if len(shapes) == 0 {
		return blame(0, len(q.Needs), "all must take the same nodes, but %s", strings.Join(widths, " and "))
	}
	size := shapes[0].size
	if q.memory < len(q.Needs) && len(q.Groups) > 0 && !a.search.GaveUp() {
		ungrouped := topology.Query{Needs: q.Needs, Open: a.open(), MaxSockets: shapes[0].maxSockets}
		if nodes := a.search.Any(&ungrouped, size); nodes != nil {
			return blame(q.memory, len(q.Needs), "%s", a.groupInTheWay(s, nodes))
		}
	}
	return blame(0, len(q.Needs), "each resource fits by itself, but no set of %s has them all free", countNodes(size))
}

func countNodes(count int) string {
	if count == 1 {
		return "1 NUMA node"
	}
	return fmt.Sprintf("%d NUMA nodes", count)
}

func (a *attempt) healthOf(resource v1.ResourceName) string {
	for _, stock := range a.free.devices {
		if stock.Resource == resource {
			return unhealthy(stock.Inventory)
		}
	}
	return ""
}

// groupInTheWay names the owner of memory that keeps the nodes from serving as one set.
func (a *attempt) groupInTheWay(s *seat, nodes topology.Set) string {
	for _, group := range s.room.memory {
		if !group.Nodes.Intersects(nodes) || group.Nodes.Equal(nodes) {
			continue
		}
		owner := "an earlier container of this pod"
		if a.free.memory.Find(group.Nodes) >= 0 {
			if pod := a.snapshot.Find(func(p *state.Pod) bool { return hasMemoryOn(p, group.Nodes.Equal) }); pod != nil {
				owner = "pod " + pod.String()
			}
		}
		return fmt.Sprintf("NUMA nodes {%v} have room, but %s has memory on {%v}, and a node serves only one set of nodes at a time", nodes, owner, group.Nodes)
	}
	return fmt.Sprintf("NUMA nodes {%v} have room, but were not found in time", nodes)
}

func hasMemoryOn(pod *state.Pod, matches func(nodes topology.Set) bool) bool {
	for i := range pod.Containers {
		if matches(pod.Containers[i].Mems) {
			return true
		}
	}
	return pod.PodLevel != nil && matches(pod.PodLevel.Mems)
}
