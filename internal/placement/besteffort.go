package placement

// Where no set of nodes is preferred, best-effort places a part's resources one after the other. Its threads matter
// most, so CPUs go on as few nodes as they can, and of those on the ones with most of its devices. Its other devices
// and its memory then come as near to them as they can. If the memory must lie elsewhere, and its nodes have the
// CPUs, the CPUs follow it. The machine's distances decide between choices that are otherwise equal.

import (
	"maps"
	"slices"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// trialSteps is what one part may spend on trying out where its memory and devices would lie.
const trialSteps = 25_000

// fewestNodes is the source that offers that place.
func (c *chooser) fewestNodes() bool { return c.request.demand.CPUs == 0 || c.offerMisaligned() }

// nearDevices is for a container without CPUs that fits no one set. Its devices take the place of the CPUs.
func (c *chooser) nearDevices() bool {
	return c.request.demand.CPUs > 0 || c.request.part == wholePod || c.offerMisaligned()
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
	closest := c.search.Nearest(&q.Query, nil)
	if closest == nil {
		return true
	}
	takeOther := func(nodes topology.Set) bool { return nodes.Equal(closest) || c.takeSet(nodes) }
	return c.takeSet(closest) && c.offerNarrowest(q, takeOther)
}

// mayMisalign keeps alignment from being traded for a smaller holding.
func (c *chooser) mayMisalign() bool {
	part := c.request.part
	if part == wholePod {
		return true
	}
	if c.excess == nil {
		c.misaligned = c.misaligned.Union(topology.NewSet(int(part)))
	}
	return c.misaligned.Has(int(part))
}

// A misfit is a part that has no preferred set, with a query for each of its resources.
type misfit struct {
	*chooser

	// centre asks for the nodes that the rest comes near to: those of the CPUs, or without CPUs, of the devices.
	centre topology.Query
	// wanted are the devices and the anchors, of which the centre should have as many as it can.
	wanted []topology.Need
	// needed asks for the devices that must come from some node, and anchored are the nodes of the anchors.
	needed   topology.Query
	anchored topology.Set
	// pages asks for the memory. It is nil if there is none, or if it must stay on mems.
	pages *topology.Query
	mems  topology.Set
}

func (c *chooser) offerMisaligned() bool {
	if c.Alignment.Policy != topology.PolicyBestEffort || c.request.complete {
		return true
	}
	if !c.mayMisalign() {
		return false
	}
	m := c.newMisfit()
	where := choice{nodes: m.nodesToSpreadOver()}
	where.spread = where.nodes != nil
	if !where.spread {
		where.nodes = m.bestCentre()
	}
	if where.nodes == nil {
		return true
	}
	where.mems = m.memoryNear(where.nodes)
	if m.pages != nil && where.mems.IsEmpty() {
		return true
	}
	if c.request.demand.CPUs > 0 && !where.nodes.Within(where.mems) && m.centre.Allows(where.mems) {
		m.centre = *m.centre.Within(where.mems)
		m.pages = nil
		m.mems = where.mems
		where.nodes = m.bestCentre()
		where.spread = false
	}
	where.reach = m.reachOfDevices(where.nodes)
	return where.nodes == nil || where.reach == nil || c.take(where)
}

func (c *chooser) newMisfit() *misfit {
	r := c.request
	free := *c.free
	free.cpus = c.cpu.Givable(free.cpus).Union(r.keep.CPUs)
	m := &misfit{chooser: c, mems: r.keep.Mems}
	if len(r.demand.Memory) > 0 && (m.mems.IsEmpty() || c.purpose == resize) {
		m.pages = &c.newMemoryQuery(r, &free).Query
	}
	local := ledger.Demand{Devices: needingNodes(r, &free, anyNumber).demand.Devices}
	m.needed = c.newQuery(&request{demand: local}, &free).Query
	for _, anchor := range r.near {
		for id := range c.nodes.All() {
			if anchor.need.On(id) > 0 {
				bitset.Add(&m.anchored, id)
			}
		}
	}
	if r.demand.CPUs == 0 {
		m.centre = m.withAnchors()
		return m
	}
	demand := ledger.Demand{CPUs: r.demand.CPUs, Devices: r.demand.Devices}
	q := c.newQuery(&request{demand: demand, near: r.near, ownNodes: c.layout.NodesOf(r.keep.CPUs)}, &free)
	m.wanted = q.Needs[:q.firstMemory-1]
	m.centre = q.Query
	m.centre.Needs = q.Needs[len(m.wanted):]
	return m
}

// withAnchors asks for nodes that are local to all the part's devices, those that it has already too.
func (m *misfit) withAnchors() topology.Query {
	q := m.needed
	for _, anchor := range m.request.near {
		q.Needs = append(slices.Clip(q.Needs), anchor.need)
	}
	return q
}

// nodesToSpreadOver is for distribute-cpus-across-numa. It returns nil if the devices' nodes have too few CPUs.
func (m *misfit) nodesToSpreadOver() topology.Set {
	if !m.cpu.Options().DistributeAcrossNUMA || m.request.demand.CPUs == 0 {
		return nil
	}
	q := m.withAnchors()
	if len(q.Needs) == 0 {
		return nil
	}
	narrowest := m.search.Narrowest(&q)
	q.Needs = slices.Concat(q.Needs, m.centre.Needs)
	if nodes := m.search.Nearest(&q, nil); nodes.Len() == narrowest.Len() {
		return nodes
	}
	return nil
}

// bestCentre counts devices first, then whether align-by-socket likes the nodes, then whether they hold the memory.
func (m *misfit) bestCentre() topology.Set {
	if len(m.centre.Needs) == 0 {
		return nil
	}
	const perDevice, forSockets, forMemory = 4, 2, 1
	worth := topology.Worth{Most: forSockets + forMemory, Ties: m.remoteness()}
	worth.Steps = 10 + (len(m.wanted)+len(m.centre.Needs))*m.centre.Open.Len()/4
	for _, need := range m.wanted {
		worth.Most += perDevice * need.Amount
		worth.Steps += len(need.Spanning)
	}
	if m.pages != nil {
		worth.Steps += len(m.pages.Groups)
	}
	worth.Of = func(nodes topology.Set) (value int64) {
		for _, need := range m.wanted {
			value += perDevice * min(need.Supply(nodes), need.Amount)
		}
		if sockets, _ := m.cpu.SocketAlignment(nodes.Len()); sockets == 0 || m.layout.SocketsOf(nodes) <= sockets {
			value += forSockets
		}
		if m.pages == nil || m.pages.Allows(m.memory.Mems(nodes)) {
			value += forMemory
		}
		return value
	}
	return m.search.Richest(&m.centre, worth)
}

// remoteness returns a measure of centres: how many memory nodes would lie outside one, how far its nodes are from
// each other, how far from its memory and devices, and what shared-local containers would lack. After trialSteps, it
// assumes that the devices stay where they were last tried, and that the memory can come as near as it did then.
func (m *misfit) remoteness() func(topology.Set) []int64 {
	limit := min(m.search.Spent()+trialSteps, settleSteps/2)
	var further topology.Set
	var remoteMems, toMemory int64
	room := m.roomForLocalRequests()
	return func(nodes topology.Set) []int64 {
		if m.search.Spent() < limit {
			mems := m.memoryNear(nodes)
			remoteMems = int64(mems.Minus(nodes).Len())
			toMemory = m.layout.Distance(nodes, mems.Minus(nodes))
			further = m.reachOfDevices(nodes).Minus(nodes)
		}
		others := further.Union(m.anchored).Minus(nodes)
		m.search.Charge(10 + nodes.Len()*(nodes.Len()+others.Len())/8)
		var lacking int64
		if room != nil {
			lacking = max(room.Amount-room.Supply(nodes), 0)
		}
		return []int64{remoteMems, m.layout.Distance(nodes, nodes), toMemory + m.layout.Distance(nodes, others), lacking}
	}
}

// reachOfDevices adds to the nodes as few as it takes to have all the devices, or returns nil.
func (m *misfit) reachOfDevices(nodes topology.Set) topology.Set {
	q := m.needed
	q.Open = q.Open.Minus(nodes)
	q.Needs = beyond(nodes, q.Needs)
	if len(q.Needs) == 0 {
		return nodes
	}
	if further := m.search.Nearest(&q, nodes); further != nil {
		return nodes.Union(further)
	}
	return nil
}

// beyond returns what the nodes leave of the needs.
func beyond(nodes topology.Set, needs []topology.Need) (left []topology.Need) {
	isCounted := func(span topology.Span) bool { return span.Nodes.Intersects(nodes) }
	for _, need := range needs {
		need.Amount -= need.Supply(nodes)
		need.Spanning = slices.DeleteFunc(slices.Clone(need.Spanning), isCounted)
		if need.Amount > 0 {
			left = append(left, need)
		}
	}
	return left
}

// memoryNear returns the nodes if they can serve the memory, or else some of them. Failing that it returns a
// narrowest set, since each node in it is then closed to other sets: if it can, one with all or some of them.
func (m *misfit) memoryNear(nodes topology.Set) topology.Set {
	if m.pages == nil {
		return m.mems
	}
	own := m.memory.Mems(nodes)
	if m.pages.Allows(own) {
		return own
	}
	if some := m.search.Nearest(m.pages.Within(own), nodes); some != nil {
		return some
	}
	nearest := m.search.Nearest(m.pages, nodes)
	for _, count := range [...]int{own.Len(), 1} {
		if nearest == nil || nearest.Intersect(own).Len() >= count {
			break
		}
		overlapping := *m.pages
		overlapping.Needs = append(slices.Clip(overlapping.Needs), m.someOf(own, count))
		if m.search.Best(&overlapping, nearest.Len()) != nil {
			return m.search.Nearest(&overlapping, nodes)
		}
	}
	return nearest
}

// furtherNodes returns the nodes that a choice has only for devices, in sets of equal distance, the nearest first.
func (m *managers) furtherNodes(where choice) (rings []topology.Set) {
	if where.reach.Within(where.nodes) {
		return nil
	}
	byDistance := map[int64]topology.Set{}
	for id := range where.reach.Minus(where.nodes).All() {
		distance := m.layout.Distance(where.nodes, topology.NewSet(id))
		byDistance[distance] = byDistance[distance].Union(topology.NewSet(id))
	}
	for _, distance := range slices.Sorted(maps.Keys(byDistance)) {
		rings = append(rings, byDistance[distance])
	}
	return rings
}

// memoryToFollow returns the nodes of a part's memory if those are not the chosen ones, which only best-effort
// allows. An init container does not follow its memory, since it would then add to the CPUs that its pod holds.
func (s *assigner) memoryToFollow() topology.Set {
	mems := s.where.mems
	if !s.to.Mems.IsEmpty() {
		mems = s.to.Mems
	}
	if s.Alignment.Policy != topology.PolicyBestEffort || s.free.held != nil || mems.Equal(s.memory.Mems(s.where.nodes)) {
		return nil
	}
	return mems
}
