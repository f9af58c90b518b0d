package scheduler

// Steering finds the allocations that are worth judging on a node: the stock allocator's own choice, and its choice
// within each of the smallest sets of NUMA nodes that have enough devices. The planner then says which one is best.

import (
	"context"
	"maps"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/topology"
)

// Steering on one node ends after so many dry runs, or after so long. What it has found by then is judged.
const (
	maxDryRuns   = 64
	steerTimeout = 2 * time.Second
)

// A steering is the search for one pod on one node.
type steering struct {
	*request
	*supply

	all     *clusterDevices
	runner  *dryRunner
	info    fwk.NodeInfo
	dryRuns int
	// fixed are the devices of the claims that are allocated already.
	fixed topology.Set
	// unsteered is what the stock plugin would allocate.
	unsteered *allocation
	states    stockStates
}

// stockStates has, for each allocation, what the stock plugin needs in order to reserve it.
type stockStates map[*allocation]scratchState

// A mask says which of the node's free devices a dry run may take, by their positions. A device whose NUMA node is
// not known is never hidden.
type mask func(position int) bool

// choicesOn returns nil if the pod has no claims, or if they cannot be steered on this node.
func (p *plugin) choicesOn(ctx context.Context, c *cycle, n *node, r *report, info fwk.NodeInfo) *choices {
	if c.claims == nil {
		return nil
	}
	if known := n.supplyFor(c.devices, info.Node(), r.layout()).remembered(c.claims); known != nil {
		return known
	}
	found, _ := p.steer(ctx, c, n, r, info)
	return found
}

// steer is choicesOn without the cache.
func (p *plugin) steer(ctx context.Context, c *cycle, n *node, r *report, info fwk.NodeInfo) (*choices, stockStates) {
	runner := <-p.dra.runners
	defer func() { p.dra.runners <- runner }()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), steerTimeout)
	defer cancel()

	s := &steering{request: c.request, all: c.devices, runner: runner, info: info, states: stockStates{}}
	s.supply = n.supplyFor(c.devices, info.Node(), r.layout())
	s.fixed = s.allocationOf(c.entry, s.allocatedClaims()).devices
	s.unsteered = s.allocate(ctx, func(int) bool { return true })
	if s.unsteered == nil {
		return nil, nil
	}
	found := &choices{[]*allocation{s.unsteered}}
	if !s.takeNodeResources() {
		found.allocations = s.search(ctx)
	}
	if ctx.Err() == nil {
		s.remember(c.claims, found)
	}
	return found, s.states
}

func (s *steering) search(ctx context.Context) (found []*allocation) {
	add := func(a *allocation) {
		isSame := func(other *allocation) bool { return other.devices.Equal(a.devices) }
		if a != nil && !slices.ContainsFunc(found, isSame) {
			found = append(found, a)
		}
	}
	isFirstChoice := func(a *allocation) bool { return !a.isSecondChoice }
	query := s.query()
	search := s.layout.NewSearch()
	size := 0
	for size < query.Open.Len() && !slices.ContainsFunc(found, isFirstChoice) {
		size++
		search.Each(query, size, func(nodes topology.Set) bool {
			add(s.allocatePaired(ctx, s.within(nodes)))
			return s.dryRuns < maxDryRuns
		})
	}
	// Several containers may each need the CPUs of another NUMA node, and the allocator would fill the first.
	for size++; size <= min(s.unsteered.containersWithDevices(s.entry), query.Open.Len()); size++ {
		search.Each(query, size, func(nodes topology.Set) bool {
			add(s.allocate(ctx, s.spreadOver(nodes)))
			return s.dryRuns < maxDryRuns
		})
	}
	if !slices.ContainsFunc(found, isFirstChoice) {
		add(s.allocatePaired(ctx, func(int) bool { return true }))
	}
	add(s.unsteered)
	return found
}

// wanted counts, for each driver, the devices with a known NUMA node that are to be allocated.
func (s *steering) wanted() map[string]int64 {
	counts := map[string]int64{}
	for at := range s.unsteered.devices.Minus(s.fixed).All() {
		if !s.list[at].nodes.IsEmpty() {
			counts[s.list[at].key.Driver]++
		}
	}
	return counts
}

// query asks for the sets of NUMA nodes that have as many free devices of each driver as the pod would get. That only
// saves dry runs, since such a set can still lack devices that match the claims.
func (s *steering) query() *topology.Query {
	q := &topology.Query{}
	wanted := s.wanted()
	for _, driver := range slices.Sorted(maps.Keys(wanted)) {
		need := topology.Need{Amount: wanted[driver], PerNode: make([]int64, s.layout.Nodes().Max()+1)}
		for at, d := range s.list {
			if d.key.Driver == driver && !s.taken.Has(at) && !d.nodes.IsEmpty() {
				need.Spanning = append(need.Spanning, topology.Span{Nodes: d.nodes, Amount: 1})
				q.Open = q.Open.Union(d.nodes)
			}
		}
		q.Needs = append(q.Needs, need)
	}
	return q
}

func (s *steering) within(nodes topology.Set) mask {
	return func(at int) bool { return s.list[at].nodes.Intersects(nodes) }
}

// spreadOver shows only so many devices on each of the nodes that the pod must take some from them all.
func (s *steering) spreadOver(nodes topology.Set) mask {
	shown := sets.New[int]()
	for driver, count := range s.wanted() {
		for node := range nodes.All() {
			room := (count + int64(nodes.Len()) - 1) / int64(nodes.Len())
			for at, d := range s.list {
				if room > 0 && d.key.Driver == driver && d.nodes.Has(node) && !s.taken.Has(at) {
					shown.Insert(at)
					room--
				}
			}
		}
	}
	return shown.Has
}

// allocatePaired looks for devices of several drivers in the same PCIe roots: in each root alone, and then in more and
// more of them. Failing that, it takes any.
func (s *steering) allocatePaired(ctx context.Context, shows mask) *allocation {
	plain := s.allocate(ctx, shows)
	if plain == nil || !plain.isApart {
		return plain
	}
	roots := s.rootsWithAllDrivers(plain, shows)
	candidates := slices.Collect(slices.Chunk(roots, 1))
	for count := 2; count <= len(roots); count++ {
		candidates = append(candidates, roots[:count])
	}
	for _, some := range candidates {
		paired := s.allocate(ctx, func(at int) bool {
			root := s.list[at].root()
			return shows(at) && (root == "" || slices.Contains(some, root))
		})
		if paired != nil && !paired.isApart && paired.isSecondChoice == plain.isSecondChoice {
			return paired
		}
	}
	return plain
}

// rootsWithAllDrivers returns the PCIe roots in which each driver of an allocation has a device that the pod can get.
func (s *steering) rootsWithAllDrivers(a *allocation, shows mask) (roots []topology.PCIPath) {
	drivers := sets.New[string]()
	for at := range a.devices.All() {
		if s.list[at].root() != "" {
			drivers.Insert(s.list[at].key.Driver)
		}
	}
	byRoot := map[topology.PCIPath]sets.Set[string]{}
	for at, d := range s.list {
		if d.root() != "" && (s.fixed.Has(at) || !s.taken.Has(at) && shows(at)) {
			byRoot[d.root()] = byRoot[d.root()].Union(sets.New(d.key.Driver))
		}
	}
	for _, root := range slices.Sorted(maps.Keys(byRoot)) {
		if byRoot[root].IsSuperset(drivers) {
			roots = append(roots, root)
		}
	}
	return roots
}

// allocate returns nil if the claims cannot be allocated from the devices that the mask shows, or if steering has ended.
func (s *steering) allocate(ctx context.Context, shows mask) *allocation {
	isHidden := func(at int) bool { return !s.list[at].nodes.IsEmpty() && !s.fixed.Has(at) && !shows(at) }
	if s.unsteered != nil && !slices.ContainsFunc(s.unsteered.devices.List(), isHidden) {
		return s.unsteered // the allocator takes the first devices that fit
	}
	if s.dryRuns == maxDryRuns {
		return nil
	}
	s.dryRuns++
	published, taken := s.hiding(isHidden)
	run := s.runner.allocate(ctx, s.pod, s.info, published, taken)
	if run == nil {
		return nil
	}
	a := s.allocationOf(s.entry, append(s.allocatedClaims(), s.named(run.claims)...))
	for _, name := range s.claims.extended {
		if s.info.GetAllocatable().GetScalarResources()[name] == 0 {
			a.backed = append(a.backed, name)
		}
	}
	a.isSecondChoice = s.unsteered != nil && !slices.Equal(a.requests, s.unsteered.requests)
	a.mostLeft = s.leftOn(a.nodes, a.devices)
	s.states[a] = run.state
	return a
}

func (s *steering) allocatedClaims() []podClaim {
	return slices.DeleteFunc(slices.Clone(s.claims.claims), func(c podClaim) bool { return c.Status.Allocation == nil })
}

// named gives the claims of a dry run the names that they have in the pod.
func (s *steering) named(allocated []*resourceapi.ResourceClaim) (claims []podClaim) {
	for _, claim := range allocated {
		name := extendedClaim
		if at := slices.IndexFunc(s.claims.claims, func(c podClaim) bool { return c.UID == claim.UID }); at >= 0 {
			name = s.claims.claims[at].nameInPod
		}
		claims = append(claims, podClaim{claim, name})
	}
	return claims
}
