package placement

// Where no set of nodes is preferred, best-effort places a part's resources one after the other. Its threads matter
// most, so CPUs go on as few nodes as they can, and of those on the ones with most of its devices. Its other devices
// and its memory then come as near to them as they can.

import (
	"slices"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// fewestNodes is the source that offers that place.
func (c *chooser) fewestNodes() bool {
	r := c.request
	if c.alignment.Policy != topology.PolicyBestEffort || r.demand.CPUs == 0 || r.complete {
		return true
	}
	if !c.mayMisalign() {
		return false
	}
	free := *c.free
	free.cpus = c.cpu.Givable(free.cpus).Union(r.keep.CPUs)
	var memory *numaQuery
	if len(r.demand.Memory) > 0 {
		memory = c.newMemoryQuery(r, &free)
	}

	where := choice{nodes: c.nodesOfDevices(&free)}
	where.spread = where.nodes != nil
	if !where.spread {
		where.nodes = c.nodesForCPUs(&free, memory)
	}
	if where.nodes == nil {
		return true
	}
	if where.reach = c.reachOfDevices(where.nodes); where.reach == nil {
		return true
	}
	if memory != nil {
		if where.mems = c.memory.Mems(c.memoryNear(where.nodes, &memory.Query)); where.mems.IsEmpty() {
			return true
		}
	}
	return c.take(where)
}

// narrowestSets is best-effort's for a part without CPUs, and for one that must make way: every set in which all fits.
func (c *chooser) narrowestSets() bool {
	if c.strict() {
		return true
	}
	if !c.mayMisalign() {
		return false
	}
	q := c.query
	if local := needingNodes(c.request, c.free, anyNumber); local != c.request {
		q = c.newQuery(local, c.free)
	}
	return c.offerNarrowest(q, c.takeSet)
}

// mayMisalign keeps alignment from being traded for a smaller holding.
func (c *chooser) mayMisalign() bool {
	part := c.request.part
	if part == wholePod {
		return true
	}
	if c.excess == nil {
		c.misaligned = c.misaligned.Union(bitset.Of(part))
	}
	return c.misaligned.Has(part)
}

// withoutMemory asks about the part's CPUs, which are its last need but for the nodes that it keeps, and its devices.
func (c *chooser) withoutMemory(r *request, free *freeResources) *numaQuery {
	demand := ledger.Demand{CPUs: r.demand.CPUs, Devices: r.demand.Devices}
	return c.newQuery(&request{demand: demand, near: r.near, ownNodes: c.layout.NodesOf(r.keep.CPUs)}, free)
}

// nodesOfDevices is for distribute-cpus-across-numa. It returns nil if those nodes have too few CPUs.
func (c *chooser) nodesOfDevices(free *freeResources) topology.Set {
	if !c.cpu.DistributesAcrossNUMA() {
		return nil
	}
	q := c.withoutMemory(needingNodes(c.request, free, anyNumber), free)
	devices := topology.Query{Needs: q.Needs[:q.firstMemory-1], Open: q.Open}
	if len(devices.Needs) == 0 {
		return nil
	}
	if narrowest := c.search.Narrowest(&devices); narrowest != nil {
		return c.search.Best(&q.Query, narrowest.Len())
	}
	return nil
}

// nodesForCPUs breaks ties for nodes that align-by-socket likes, then for those that can hold the memory too.
func (c *chooser) nodesForCPUs(free *freeResources, memory *numaQuery) topology.Set {
	q := c.withoutMemory(c.request, free)
	devices := q.Needs[:q.firstMemory-1]
	cpus := q.Query
	cpus.Needs = q.Needs[len(devices):]

	const perDevice, forSockets, forMemory = 4, 2, 1
	worth := topology.Worth{Most: forSockets + forMemory, Steps: 10 + len(q.Needs)*q.Open.Len()/4}
	for _, need := range devices {
		worth.Most += perDevice * need.Amount
		worth.Steps += len(need.Spanning)
	}
	if memory != nil {
		worth.Steps += len(memory.Groups)
	}
	worth.Of = func(nodes topology.Set) (value int64) {
		for _, need := range devices {
			value += perDevice * min(need.Supply(nodes), need.Amount)
		}
		if sockets, _ := c.cpu.SocketAlignment(nodes.Len()); sockets == 0 || c.layout.SocketsOf(nodes) <= sockets {
			value += forSockets
		}
		if memory == nil || memory.Allows(c.memory.Mems(nodes)) {
			value += forMemory
		}
		return value
	}
	return c.search.Richest(&cpus, worth)
}

// reachOfDevices adds to the CPUs' nodes as few as it takes to have all the devices, or returns nil.
func (c *chooser) reachOfDevices(nodes topology.Set) topology.Set {
	demand := ledger.Demand{Devices: needingNodes(c.request, c.free, anyNumber).demand.Devices}
	if len(demand.Devices) == 0 {
		return nodes
	}
	q := c.newQuery(&request{demand: demand}, c.free)
	q.Open = q.Open.Minus(nodes)
	q.Needs = beyond(nodes, q.Needs)
	if len(q.Needs) == 0 {
		return nodes
	}
	if further := c.search.Narrowest(&q.Query); further != nil {
		return nodes.Union(further)
	}
	return nil
}

// beyond returns what the nodes leave of the needs.
func beyond(nodes topology.Set, needs []topology.Need) (left []topology.Need) {
	isCounted := func(span topology.Span) bool { return span.Nodes.Intersects(nodes) }
	for _, need := range needs {
		need.Amount -= need.Supply(nodes)
		need.Spanning = slices.DeleteFunc(need.Spanning, isCounted)
		if need.Amount > 0 {
			left = append(left, need)
		}
	}
	return left
}

// memoryNear returns the nodes if they can serve the memory, or else some of them. Failing that it returns a
// narrowest set, since each node in it is then closed to other sets: if it can, one with all or some of them.
func (c *chooser) memoryNear(nodes topology.Set, q *topology.Query) topology.Set {
	own := c.memory.Mems(nodes)
	if q.Allows(own) {
		return own
	}
	if some := c.search.Narrowest(q.Within(own)); some != nil {
		return some
	}
	narrowest := c.search.Narrowest(q)
	for _, count := range [...]int{own.Len(), 1} {
		if narrowest == nil || narrowest.Intersect(own).Len() >= count {
			break
		}
		overlapping := *q
		overlapping.Needs = append(slices.Clip(q.Needs), c.someOf(own, count))
		if nearer := c.search.Best(&overlapping, narrowest.Len()); nearer != nil {
			return nearer
		}
	}
	return narrowest
}
