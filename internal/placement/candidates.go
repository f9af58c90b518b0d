package placement

// A container is offered sets of NUMA nodes from a list of sources, in order, until one works. The lists are
// the planner's whole order of preference among nodes. A source offers nothing where its rule does not apply.

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A choice is where a part's resources come from.
type choice struct {
	// nodes are for CPUs and devices. Empty means anywhere.
	nodes topology.Set
	// mems are for memory. They are empty if none is needed, or none could be found.
	mems topology.Set
	// stays is set if memory that is kept stays on its nodes.
	stays bool
	// reach, if set, has the nodes and further ones, for the devices that those lack.
	reach topology.Set
	// spread has the CPUs split evenly over all the nodes.
	spread bool
}

// A source offers choices, best first. It returns false as soon as the taker does, and true if the
// next source is to be tried.
type source func(*chooser) (goOn bool)

var (
	// appSources are for sidecars, app containers, and a pod that is aligned as one.
	appSources = []source{
		(*chooser).favouredSets,
		(*chooser).wishedSets,
		(*chooser).preferredSets,
		(*chooser).preferredSetsWithAnyDevices,
		(*chooser).fewestNodes,
		(*chooser).narrowestSets,
		(*chooser).nearDevices,
		(*chooser).anywhere,
	}
	// initSources keep an init container inside what the pod holds if they can. Failing that, it adds to
	// one of the pod's sets that is preferred for it too, before it turns to other nodes.
	initSources = []source{
		(*chooser).preferredSetsInsidePod,
		(*chooser).podSetsThatSuffice,
		(*chooser).preferredPodSets,
		(*chooser).preferredSets,
		(*chooser).podSets,
		(*chooser).preferredSetsWithAnyDevices,
		(*chooser).fewestNodes,
		(*chooser).narrowestSets,
		(*chooser).nearDevices,
		(*chooser).anywhere,
	}
	// unalignedSources are for a part with wishes under the policy none.
	unalignedSources = []source{
		(*chooser).wishedSets,
		(*chooser).anywhere,
	}
	// settledSources are for a part that is not resized, and for which there is no room on its own nodes.
	settledSources = []source{
		(*chooser).fewestNodes,
		(*chooser).nearDevices,
		(*chooser).anywhere,
	}
)

// A chooser makes the offers for one part.
type chooser struct {
	*attempt

	request *request
	free    *freeResources
	take    func(choice) (goOn bool)

	// within, if set, has the only nodes worth looking at.
	within topology.Set
	// query is nil, or has no needs, if the part is not aligned.
	query  *numaQuery
	shapes []shape
	// inside is the query against what the pod holds anyway.
	inside *numaQuery
}

// offer calls take with what the spec allows for a part, until that returns false. If the offers run out
// without a failure, it records one.
func (a *attempt) offer(r *request, free *freeResources, take func(choice) (goOn bool)) {
	if a.podChoice != nil {
		take(*a.podChoice)
		return
	}
	if !r.ownNodes.IsEmpty() && !take(choice{nodes: r.ownNodes, mems: a.memory.Mems(r.ownNodes), stays: true}) {
		return
	}
	c := &chooser{attempt: a, request: r, free: free, take: take}
	if a.procedure.offer(c) && !a.search.Stopped() {
		a.fail(failure{cause: noAlignedSet, request: r, free: *free})
	}
}

func (c *chooser) offerFrom(sources []source) (goOn bool) {
	for _, source := range sources {
		if c.search.Stopped() || !source(c) {
			return false
		}
	}
	return true
}

// buildQuery reports whether the part has any resource to align.
func (c *chooser) buildQuery() bool {
	c.query = c.newQuery(c.request, c.free)
	if !c.within.IsEmpty() {
		c.query.Query = *c.query.Within(c.within)
	}
	if c.query.resources() == 0 {
		return false
	}
	c.shapes = c.preferredShapes(c.query)
	return true
}

func (c *chooser) takeSet(nodes topology.Set) (goOn bool) {
	mems := c.memory.Mems(nodes)
	keptMems := c.request.keep.Mems
	if nodes.Equal(c.request.ownNodes) && (keptMems.IsEmpty() || mems.Equal(keptMems)) {
		return true // that was the first offer
	}
	return c.take(choice{nodes: nodes, mems: mems})
}

func (c *chooser) favouredSets() bool {
	if c.favoured == nil {
		return true
	}
	var sets []topology.Set
	for i := range c.favoured.Containers {
		sets = append(sets, c.favoured.Containers[i].Nodes)
	}
	slices.SortFunc(sets, topology.Set.Compare)
	return c.offerPreferredAmong(slices.CompactFunc(sets, topology.Set.Equal))
}

func (c *chooser) preferredSets() bool { return c.offerPreferred(c.query, c.shapes) }

func (c *chooser) preferredSetsInsidePod() bool { return c.offerPreferred(c.inside, c.shapes) }

func (c *chooser) podSetsThatSuffice() bool { return c.offerAmong(c.free.held.sets, c.inside, 0) }

func (c *chooser) preferredPodSets() bool { return c.offerPreferredAmong(c.free.held.sets) }

func (c *chooser) podSets() bool { return c.offerAmong(c.free.held.sets, c.query, 0) }

// anywhere leaves CPUs and devices free to come from any node, and finds memory the narrowest set.
func (c *chooser) anywhere() bool {
	r := c.request
	aligned := c.query != nil && c.query.resources() > 0 || !r.ownNodes.IsEmpty()
	switch {
	case aligned && c.strict():
		return true
	case aligned && r.part == wholePod && c.Alignment.Policy == topology.PolicyBestEffort:
		return true // the containers then try one by one
	case r.keep.Mems.IsEmpty() && len(r.demand.Memory) > 0:
		return c.anywhereWithNewMemory()
	}
	if r.ownNodes.IsEmpty() || r.demand.CPUs > r.keep.CPUs.Len() || len(r.demand.Devices) > 0 || r.part == wholePod {
		c.forgetFailureOnOwnNodes()
		if !c.take(choice{stays: true}) {
			return false
		}
	}
	if c.purpose != resize || r.keep.Mems.IsEmpty() {
		return true
	}
	return c.offerNarrowest(c.newMemoryQuery(r, c.free), func(mems topology.Set) bool {
		return mems.Equal(r.keep.Mems) || c.take(choice{mems: c.memory.Mems(mems)})
	})
}

// forgetFailureOnOwnNodes has a refusal speak of the whole machine, since the part may use that.
func (c *chooser) forgetFailureOnOwnNodes() {
	if c.failure.request == c.request && c.failure.where.stays {
		c.failure = failure{}
	}
}

func (c *chooser) anywhereWithNewMemory() bool {
	c.forgetFailureOnOwnNodes()
	offered := false
	takeMems := func(mems topology.Set) bool {
		offered = true
		return c.take(choice{mems: mems})
	}
	q := c.newMemoryQuery(c.request, c.free)
	if held := c.free.held; held != nil {
		memoryOnly := &request{demand: ledger.Demand{Memory: c.request.demand.Memory}}
		inside := c.search.Narrowest(&c.newQueryInsidePod(memoryOnly, c.free).Query)
		if inside != nil && !takeMems(inside) {
			return false
		}
		for _, block := range held.memory {
			if q.Allows(block.Nodes) && !takeMems(block.Nodes) {
				return false
			}
		}
	}
	goOn := true
	if c.hasInits() || c.backtracks {
		// A container that needs several nodes can share them only with containers as wide.
		goOn = c.offerNarrowest(q, takeMems)
	} else if best := c.search.Narrowest(&q.Query); best != nil {
		goOn = c.offerLike(best, &q.Query, takeMems)
	}
	if !offered {
		return c.take(choice{}) // fails, but for the first resource that is short, which may not be memory
	}
	return goOn
}

func (c *chooser) offerPreferred(q *numaQuery, shapes []shape) bool {
	for _, shape := range shapes {
		query := q.Query
		query.MaxSockets = shape.maxSockets
		if best := c.search.Best(&query, shape.size); best != nil && !c.offerLike(best, &query, c.takeSet) {
			return false
		}
	}
	return true
}

func (c *chooser) offerPreferredAmong(sets []topology.Set) bool {
	return len(c.shapes) == 0 || c.offerAmong(sets, c.query, c.shapes[len(c.shapes)-1].size)
}

// offerAmong offers those of the sets that meet the query: of one size, or if that is 0, of any.
func (c *chooser) offerAmong(sets []topology.Set, q *numaQuery, size int) bool {
	if !c.search.Charge(len(sets) * (2 + len(q.Groups)/4)) {
		return false
	}
	for _, nodes := range sets {
		if (size == 0 || size == nodes.Len()) && q.Allows(nodes) && !c.takeSet(nodes) {
			return false
		}
	}
	return true
}

// offerLike offers the best set, then the others of its size.
func (c *chooser) offerLike(best topology.Set, q *topology.Query, take func(topology.Set) bool) bool {
	if !take(best) {
		return false
	}
	return c.search.Each(q, best.Len(), func(nodes topology.Set) bool { return nodes.Equal(best) || take(nodes) })
}

// offerNarrowest offers every set that meets the query, the narrower first.
func (c *chooser) offerNarrowest(q *numaQuery, take func(topology.Set) bool) bool {
	best := c.search.Narrowest(&q.Query)
	if best == nil {
		return true
	}
	goOn := c.offerLike(best, &q.Query, take)
	for size := best.Len() + 1; goOn && size <= c.nodes.Len(); size++ {
		goOn = c.search.Each(&q.Query, size, take)
	}
	return goOn
}
