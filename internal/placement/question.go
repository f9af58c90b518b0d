package placement

import (
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// A question is a demand in the terms of the NUMA search. Its needs are those of the devices that
// have topology, the outside ones, then the CPUs, then memory.
type question struct {
	topology.Query
	claims []claim // one for each need
	memory int     // the index of the first need of memory
}

type claim struct {
	resource v1.ResourceName
	capacity topology.Need
}

func (q *question) add(resource v1.ResourceName, free, capacity topology.Need) {
	q.Needs, q.claims = append(q.Needs, free), append(q.claims, claim{resource, capacity})
}

// ask puts a demand to the room, or if inside is set, to those holdings alone.
func (a *attempt) ask(d state.Demand, anchors []anchor, r room, inside *holdings) *question {
	size := len(d.Devices) + 1 + len(d.Memory)
	q := &question{claims: make([]claim, 0, size)}
	q.Needs, q.Open = make([]topology.Need, 0, size), a.layout.Nodes()
	if inside != nil {
		r = inside.room
	}
	for _, request := range d.Devices {
		if s := r.stockOf(request.Resource); devicemanager.Aligned(s.Inventory) {
			q.add(request.Resource, a.devices.Need(s.Inventory, request.Quantity, s.free), a.devices.Capacity(s.Inventory, request.Quantity))
		}
	}
	if len(q.Needs) > 0 || d.CPUs > 0 || len(d.Memory) > 0 {
		q.addAnchors(anchors)
	}
	if d.CPUs > 0 {
		q.add(v1.ResourceCPU, a.cpu.Need(d.CPUs, r.cpus), a.cpu.Capacity(d.CPUs))
	}
	q.memory = len(q.Needs)
	for _, request := range d.Memory {
		q.claims = append(q.claims, claim{request.Resource, a.memory.Capacity(request)})
	}
	if len(d.Memory) > 0 && inside != nil {
		a.memory.ConstrainTo(&q.Query, d.Memory, inside.blocks)
	} else if len(d.Memory) > 0 {
		a.memory.Constrain(&q.Query, d.Memory, r.memory)
	}
	a.confineQuery(&q.Query)
	if a.policy != topology.PolicyNone {
		q.Closest = a.alignment.PreferClosest && a.policy != topology.PolicySingleNUMANode
		q.Cost = q.costs(a.alignment.Strategy)
	}
	return q
}

// costs rates each node by the share of it that is free, summed over the resources asked for.
func (q *question) costs(strategy topology.Strategy) []int64 {
	if strategy == "" || len(q.Needs) == 0 {
		return nil
	}
	const whole = 1 << 20
	costs := make([]int64, len(q.Needs[0].PerNode))
	for i, need := range q.Needs {
		for id, free := range need.PerNode {
			share := int64(whole * float64(free) / float64(max(q.claims[i].capacity.PerNode[id], free, 1)))
			if strategy == topology.LeastAllocated {
				share = whole - share
			}
			costs[id] += share
		}
	}
	return costs
}

// resources returns the number of resources that have a width. Memory and huge pages are one.
func (q *question) resources() int { return min(q.memory+1, len(q.Needs)) }

// needsOf returns the range of needs that make up the resource at index i.
func (q *question) needsOf(i int) (from, to int) {
	if i == q.memory {
		return i, len(q.Needs)
	}
	return i, i + 1
}

// width returns the fewest nodes that could hold the resource at index i on the empty machine, or 0.
func (a *attempt) width(q *question, i int) int {
	from, to := q.needsOf(i)
	capacities := make([]topology.Need, 0, 4)
	for _, c := range q.claims[from:to] {
		capacities = append(capacities, c.capacity)
	}
	return a.search.Width(capacities...)
}

// A shape is a kind of preferred set.
type shape struct{ size, maxSockets int }

// preferredShapes appends the shapes of the preferred sets, best first. Usually there is one: the
// width that all resources have in common.
func (a *attempt) preferredShapes(shapes []shape, q *question) []shape {
	cpus, others := 0, 0
	for i := range q.resources() {
		switch width := a.width(q, i); {
		case width == 0 || width > 1 && a.policy == topology.PolicySingleNUMANode:
			return shapes
		case q.claims[i].resource == v1.ResourceCPU:
			cpus = width
		case others != 0 && others != width:
			return shapes
		default:
			others = width
		}
	}
	if sockets, nodes := a.cpu.SocketAlignment(cpus); sockets > 0 {
		for size := cpus; size <= nodes; size++ {
			if others == 0 || others == size {
				shapes = append(shapes, shape{size, sockets})
			}
		}
	}
	if cpus == 0 || others == 0 || cpus == others {
		shapes = append(shapes, shape{size: max(cpus, others)})
	}
	return shapes
}
