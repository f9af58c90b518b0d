package placement

import (
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A numaQuery is a request in the terms of the NUMA search. Its needs are those of the devices that have
// topology, the anchors, the CPUs and memory. Last come those that are no resource's: a node with normal memory,
// and the nodes that every set must include.
type numaQuery struct {
	topology.Query

	// capacities has one entry for each need but those last.
	capacities []capacity
	// firstMemory is the index of the first need of memory.
	firstMemory int
}

// A capacity is a need on the empty machine.
type capacity struct {
	resource v1.ResourceName
	need     topology.Need
}

func (q *numaQuery) add(resource v1.ResourceName, free, empty topology.Need) {
	q.Needs = append(q.Needs, free)
	q.capacities = append(q.capacities, capacity{resource, empty})
}

// newQuery puts a request to what is free.
func (p *problem) newQuery(r *request, free *freeResources) *numaQuery {
	q := p.newQueryWithoutMemory(r, free)
	if len(r.demand.Memory) > 0 {
		p.memoryMode.constrain(p.memory, &q.Query, r.demand.Memory, free.memory)
	}
	return p.finishQuery(q, r, r.ownNodes.Union(p.nodesOfReusable(r, free.reusable)))
}

// newQueryInsidePod puts an init container's request to what the pod holds anyway.
func (p *problem) newQueryInsidePod(r *request, free *freeResources) *numaQuery {
	held := free.held
	q := p.newQueryWithoutMemory(r, &freeResources{cpus: held.cpus, memory: free.memory, devices: held.devices})
	if len(r.demand.Memory) > 0 {
		p.constrainTo(&q.Query, r.demand.Memory, held.memory)
	}
	return p.finishQuery(q, r, r.ownNodes)
}

// constrainTo adds a demand for memory that must fit in one of the blocks.
func (p *problem) constrainTo(q *topology.Query, demand ledger.Amounts, blocks []ledger.Block) {
	for _, request := range demand {
		perNode := make([]int64, p.layout.Nodes().Max()+1)
		for _, block := range blocks {
			perNode[block.Nodes.Max()] = block.Amounts.Of(request.Resource)
		}
		q.Needs = append(q.Needs, topology.Need{Amount: request.Quantity, PerNode: perNode})
	}
	q.Open, q.Groups = nil, nil
	for _, block := range blocks {
		q.Groups = append(q.Groups, block.Nodes)
	}
}

// newMemoryQuery asks about a request's memory alone.
func (p *problem) newMemoryQuery(r *request, free *freeResources) *numaQuery {
	return p.newQuery(&request{demand: ledger.Demand{Memory: r.demand.Memory}, ownNodes: r.keep.Mems}, free)
}

func (p *problem) newQueryWithoutMemory(r *request, free *freeResources) *numaQuery {
	p.search.Charge(p.queryCost(r, free)) // the search then notices if that was too much
	size := len(r.demand.Devices) + 1 + len(r.demand.Memory)
	q := &numaQuery{capacities: make([]capacity, 0, size)}
	q.Needs = make([]topology.Need, 0, size)
	q.Open = p.layout.Nodes()
	for _, amount := range r.demand.Devices {
		if d := free.devices.of(amount.Resource); d.HasTopology() {
			need := p.devices.Need(d.Inventory, amount.Quantity, d.positions)
			q.add(amount.Resource, need, p.devices.Capacity(d.Inventory, amount.Quantity))
		}
	}
	if len(q.Needs) > 0 || r.demand.CPUs > 0 || len(r.demand.Memory) > 0 {
		for _, anchor := range r.near {
			q.add(v1.ResourceName(anchor.name), anchor.need, anchor.need)
		}
	}
	if r.demand.CPUs > 0 {
		empty := topology.Need{Amount: int64(r.demand.CPUs), PerNode: p.cpuCapacity}
		q.add(v1.ResourceCPU, p.cpu.Need(r.demand.CPUs, free.cpus), empty)
	}
	q.firstMemory = len(q.Needs)
	return q
}

// finishQuery follows the needs of memory. Every set will include the given nodes.
func (p *problem) finishQuery(q *numaQuery, r *request, include topology.Set) *numaQuery {
	for _, amount := range r.demand.Memory {
		q.capacities = append(q.capacities, capacity{amount.Resource, p.memory.Capacity(amount)})
	}
	if p.confined() {
		q.Query = *q.Within(p.nodes)
	}
	q.Avoid = p.layout.NodesWithoutCPUs()
	q.Closest = p.Alignment.PreferClosest && p.Alignment.Policy != topology.PolicySingleNUMANode
	q.Cost = q.costs(p.Alignment.Strategy)
	if len(r.demand.Memory) > 0 {
		q.Needs = append(q.Needs, p.layout.NormalMemory()...)
	}
	if !include.IsEmpty() {
		q.Needs = append(q.Needs, p.someOf(include, include.Len()))
	}
	return q
}

// someOf returns the need that a set has so many of the nodes.
func (m *managers) someOf(nodes topology.Set, count int) topology.Need {
	need := topology.Need{Amount: int64(count), PerNode: make([]int64, m.layout.Nodes().Max()+1)}
	for id := range nodes.All() {
		need.PerNode[id] = 1
	}
	return need
}

// costs rates each node by the share of it that is free, summed over the resources asked for.
func (q *numaQuery) costs(strategy topology.Strategy) []int64 {
	if strategy == "" || len(q.Needs) == 0 {
		return nil
	}
	const whole = 1 << 20
	costs := make([]int64, len(q.Needs[0].PerNode))
	for i, need := range q.Needs {
		for id, free := range need.PerNode {
			share := int64(whole * float64(free) / float64(max(q.capacities[i].need.PerNode[id], free, 1)))
			if strategy == topology.LeastAllocated {
				share = whole - share
			}
			costs[id] += share
		}
	}
	return costs
}

// resources returns the number of resources that have a width. Memory and huge pages are one.
func (q *numaQuery) resources() int { return min(q.firstMemory+1, len(q.capacities)) }

// needsOf returns the range of needs that make up the resource at index i.
func (q *numaQuery) needsOf(i int) (from, to int) {
	if i == q.firstMemory {
		return i, len(q.capacities)
	}
	return i, i + 1
}

// width returns the fewest nodes that could hold the resource at index i on the empty machine, or 0.
func (p *problem) width(q *numaQuery, i int) int {
	from, to := q.needsOf(i)
	needs := make([]topology.Need, 0, 4)
	for _, c := range q.capacities[from:to] {
		needs = append(needs, c.need)
	}
	if i == q.firstMemory {
		needs = append(needs, p.layout.NormalMemory()...)
	}
	return p.search.Width(needs...)
}

// A shape is a kind of preferred set.
type shape struct{ size, maxSockets int }

// preferredShapes returns the shapes of the preferred sets, best first. Usually there is one: the width
// that all resources have in common.
func (p *problem) preferredShapes(q *numaQuery) (shapes []shape) {
	if p.takesFewestNodes() {
		return p.widestShape(q)
	}
	cpuWidth := 0
	otherWidth := 0
	for i := range q.resources() {
		switch width := p.width(q, i); {
		case width == 0 || width > 1 && p.Alignment.Policy == topology.PolicySingleNUMANode:
			return nil
		case q.capacities[i].resource == v1.ResourceCPU:
			cpuWidth = width
		case otherWidth != 0 && otherWidth != width:
			return nil
		default:
			otherWidth = width
		}
	}
	if sockets, nodes := p.cpu.SocketAlignment(cpuWidth); sockets > 0 {
		for size := cpuWidth; size <= nodes; size++ {
			if otherWidth == 0 || otherWidth == size {
				shapes = append(shapes, shape{size, sockets})
			}
		}
	}
	if cpuWidth == 0 || otherWidth == 0 || cpuWidth == otherWidth {
		shapes = append(shapes, shape{size: max(cpuWidth, otherWidth, 1)})
	}
	return shapes
}

func (p *problem) widestShape(q *numaQuery) []shape {
	widest := 1
	for i := range q.resources() {
		width := p.width(q, i)
		if width == 0 {
			return nil
		}
		widest = max(widest, width)
	}
	return []shape{{size: widest}}
}
