package placement

// A scheduler asks about each pod on hundreds of machines, and needs only to know whether and on which NUMA node it fits.
// For a plain pod, that follows from counts of what each NUMA node has free. A shortcut answers only where it is sure
// of what Admit would do, and never refuses a pod. The scheduler's property test compares the two.

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// Within these limits, a plan is far from the end of its budget, and its hint is not too long.
const (
	maxPlainContainers = 8
	maxPlainCPUs       = 512
	maxPlainDevices    = 16
	maxPlainID         = 128
)

// An Outline is what a shortcut needs to know of a request. It is the same for every machine.
type Outline struct {
	request *ledger.Pod
	isPlain bool
	peak    ledger.Demand
	hasInit bool
	// near is the NUMA node of all its outside devices. It is empty if there are none.
	near topology.Set
}

// OutlineOf takes a request whose outside devices are located.
func OutlineOf(request *ledger.Pod) Outline {
	o := Outline{request: request}
	var peak ledger.Peak
	var cpus, devices int64
	for i := range request.Containers {
		c := &request.Containers[i]
		peak.Add(c.Kind, c.Demand)
		cpus += int64(c.Demand.CPUs)
		for _, amount := range c.Demand.Devices {
			devices += min(amount.Quantity, maxPlainDevices+1)
		}
		o.hasInit = o.hasInit || c.Kind == ledger.Init
		o.near = o.near.Union(c.DeviceNodes())
	}
	o.peak = peak.Demand()
	hasOutside := request.HasOutside(ledger.OutsideDevice.IsLocated)
	isSmall := len(request.Containers) <= maxPlainContainers && cpus <= maxPlainCPUs && devices <= maxPlainDevices
	hasOptions := request.PodLevel != nil || request.Hint != "" || !request.Within.IsEmpty()
	o.isPlain = isSmall && !hasOptions && (!hasOutside || len(request.Containers) == 1 && o.near.Len() == 1 && devices == 0)
	return o
}

// A Room is what each NUMA node of a view has free. It is immutable.
type Room struct {
	view View
	// isPlain is false if no shortcut holds on the view.
	isPlain bool
	// own are the rules for a pod without a class.
	own                        rules
	hasClasses, isStockKubelet bool
	// nodes are those with CPUs, the lowest first.
	nodes      []nodeRoom
	sharedCPUs int
	// threads is the size of every core, or 0 if they differ.
	threads int
	// plainPools are the resources whose devices are each on one NUMA node, and are not the kubelet's.
	plainPools []v1.ResourceName
}

type nodeRoom struct {
	set topology.Set
	// givableCPUs are those of the free CPUs that a pod without a class can get, and wholeCores those in whole cores.
	givableCPUs, wholeCores int
	// servesMemory is set if it can be a container's only memory node.
	servesMemory bool

	cpus, memory       share
	hugePages, devices []share
}

func (n *nodeRoom) freeMemory(resource v1.ResourceName) int64 {
	if resource == v1.ResourceMemory {
		return n.memory.free
	}
	return freeOf(n.hugePages, resource)
}

// A share is how much of a resource is free.
type share struct {
	resource  v1.ResourceName
	free, all int64
}

func freeOf(shares []share, resource v1.ResourceName) int64 {
	for _, s := range shares {
		if s.resource == resource {
			return s.free
		}
	}
	return 0
}

// Room counts what the view has free.
func (v View) Room() Room {
	p, s := v.planner, v.snapshot
	usage := s.Usage()
	r := Room{view: v, sharedCPUs: s.SharedCPUs().Len(), threads: p.cpu.ThreadsPerCore()}
	r.isPlain = !s.Incomplete() && s.Len() < ledger.MaxPods && len(usage.Local) == 0 && p.machine.MissingMeminfo == ""
	r.own = p.rulesOf(p.own)
	r.hasClasses = len(p.classes) > 0
	r.isStockKubelet = p.config.StockKubelet
	for _, pool := range usage.Devices {
		if isPlainPool(pool) && !p.foreseesKubelet() {
			r.plainPools = append(r.plainPools, pool.Resource)
		}
	}
	for id := range p.layout.Nodes().Minus(p.layout.NodesWithoutCPUs()).All() {
		r.nodes = append(r.nodes, p.roomOn(id, usage))
	}
	return r
}

func isPlainPool(pool ledger.DevicePool) bool {
	isElsewhere := func(group ledger.DeviceGroup) bool { return group.Nodes.Len() != 1 }
	hasLongID := func(device ledger.Device) bool { return len(device.ID) > maxPlainID }
	return pool.Connected() && !slices.ContainsFunc(pool.Groups, isElsewhere) && !slices.ContainsFunc(pool.Devices, hasLongID)
}

func (p *Planner) roomOn(id int, usage ledger.Usage) nodeRoom {
	node := topology.NewSet(id)
	cpus := p.layout.CPUsOn(node).Intersect(p.allocatable.CPUs)
	free := cpus.Minus(usage.CPUs)
	givable := free.Intersect(p.own.givableCPUs)
	isWider := func(group ledger.MemoryGroup) bool { return group.Nodes.Has(id) && group.Nodes.Len() > 1 }
	room := nodeRoom{
		set:          node,
		givableCPUs:  givable.Len(),
		wholeCores:   p.cpu.WholeCores(givable).Len(),
		servesMemory: p.hasNormalMemory(node) && !slices.ContainsFunc(usage.Memory, isWider),
		cpus:         share{v1.ResourceCPU, int64(free.Len()), int64(cpus.Len())},
	}
	for _, memory := range p.allocatable.Memory {
		left := usage.Memory.Free(memory.Resource, memory.PerNode)
		if s := (share{memory.Resource, left[id], memory.PerNode[id]}); s.resource == v1.ResourceMemory {
			room.memory = s
		} else {
			room.hugePages = append(room.hugePages, s)
		}
	}
	for _, pool := range usage.Devices {
		devices := share{resource: pool.Resource}
		for _, group := range pool.Groups {
			if group.Nodes.Has(id) {
				devices.free += int64(bitset.CountRange(pool.Free(), group.From, group.To))
				devices.all += int64(bitset.CountRange(pool.Healthy, group.From, group.To))
			}
		}
		room.devices = append(room.devices, devices)
	}
	return room
}

// A Shortcut is where Admit would put a pod.
type Shortcut struct {
	// Nodes has the one NUMA node on which the pod would get everything. It is empty if the pod would get nothing.
	Nodes topology.Set
	// MostLeft is [MostLeft] of that node, once the pod is there.
	MostLeft float64
}

// Shortcut takes a pod that the view does not have. It returns false if it takes a plan to tell.
func (r *Room) Shortcut(o *Outline) (Shortcut, bool) {
	q, isPlain := r.ask(o)
	switch {
	case !isPlain:
		return Shortcut{}, false
	case !q.needs(o.peak):
		return Shortcut{}, r.sharedCPUs > 0
	case !q.takesLowestNode || q.cpusOf(o.peak) >= r.sharedCPUs:
		return Shortcut{}, false
	}
	for i := range r.nodes {
		node := &r.nodes[i]
		switch {
		case !o.near.IsEmpty() && !o.near.Equal(node.set):
		case q.fits(node, o.peak):
			return Shortcut{Nodes: node.set, MostLeft: q.mostLeft(node)}, q.hasWholeCores(node)
		case q.fitsAnyContainer(node):
			return Shortcut{}, false
		}
	}
	return Shortcut{}, false
}

// rules are what a shortcut needs to know of a policy.
type rules struct {
	pinsCPUs, pinsMemory, fullPCPUsOnly, isPodScope bool
	// takesLowestNode is set if the policy puts a pod on the lowest NUMA node on which it fits.
	takesLowestNode bool
}

func (p *Planner) rulesOf(policy *Policy) rules {
	a := policy.Alignment
	ranksNodes := a.Strategy != "" || a.PreferClosest && a.Policy != topology.PolicySingleNUMANode
	isSpecial := policy.confined() || policy.memoryMode != memoryAsOneBlock{} || policy.pairing != preferredPairing{} ||
		policy.cpu.Options().AlignBySocket || !policy.givableCPUs.Equal(p.own.givableCPUs)
	return rules{
		pinsCPUs:        policy.PinsCPUs,
		pinsMemory:      policy.PinsMemory,
		fullPCPUsOnly:   policy.cpu.Options().FullPCPUsOnly,
		isPodScope:      a.Scope == topology.ScopePod,
		takesLowestNode: a.Policy != topology.PolicyNone && !ranksNodes && !isSpecial,
	}
}

// rulesFor returns false if the pod's class is not plain, or is not one that it may have.
func (r *Room) rulesFor(request *ledger.Pod) (_ rules, isPlain bool) {
	if !r.hasClasses {
		return r.own, request.NamedClass == ""
	}
	c, refusal := r.view.classOf(request)
	policy := r.view.planner.PolicyOf(c)
	lacksClass := request.NamedClass != "" && request.NamedClass != policy.Class
	return r.view.planner.rulesOf(policy), refusal == nil && !lacksClass && !HasLocalRequests(&ledger.Pod{Class: c})
}

// A question is an outline under the rules that one machine has for it.
type question struct {
	*Room
	*Outline
	rules
}

func (r *Room) ask(o *Outline) (_ question, isPlain bool) {
	if !r.isPlain || !o.isPlain || r.isStockKubelet && (o.hasInit || !o.near.IsEmpty()) {
		return question{}, false
	}
	resources := 0
	for _, amount := range o.peak.Devices {
		if _, offered := r.view.snapshot.Usage().Pool(amount.Resource); !offered {
			continue
		}
		resources++
		if resources > 1 || !slices.Contains(r.plainPools, amount.Resource) {
			return question{}, false // several resources are paired
		}
	}
	rules, isPlain := r.rulesFor(o.request)
	return question{r, o, rules}, isPlain
}

func (q question) cpusOf(demand ledger.Demand) int {
	if !q.pinsCPUs {
		return 0
	}
	return demand.CPUs
}

func (q question) memoryOf(demand ledger.Demand) ledger.Amounts {
	if !q.pinsMemory {
		return nil
	}
	return demand.Memory
}

func (q question) isOffered(amount ledger.Amount) bool {
	return slices.Contains(q.plainPools, amount.Resource)
}

func (q question) needs(demand ledger.Demand) bool {
	return q.cpusOf(demand) > 0 || len(q.memoryOf(demand)) > 0 || slices.ContainsFunc(demand.Devices, q.isOffered)
}

func (q question) fits(node *nodeRoom, demand ledger.Demand) bool {
	for _, amount := range q.memoryOf(demand) {
		if !node.servesMemory || node.freeMemory(amount.Resource) < amount.Quantity {
			return false
		}
	}
	for _, amount := range demand.Devices {
		if q.isOffered(amount) && freeOf(node.devices, amount.Resource) < amount.Quantity {
			return false
		}
	}
	return q.cpusOf(demand) <= node.givableCPUs
}

// fitsAnyContainer reports whether a node that cannot hold the whole pod may still get a part of it.
func (q question) fitsAnyContainer(node *nodeRoom) bool {
	for i := range q.request.Containers {
		if demand := q.request.Containers[i].Demand; q.needs(demand) && q.fits(node, demand) {
			return !q.isPodScope
		}
	}
	return false
}

// hasWholeCores is true unless full-pcpus-only may stand in the way.
func (q question) hasWholeCores(node *nodeRoom) bool {
	if !q.fullPCPUsOnly {
		return true
	}
	for i := range q.request.Containers {
		if q.threads == 0 || q.cpusOf(q.request.Containers[i].Demand)%q.threads != 0 {
			return false
		}
	}
	return q.cpusOf(q.peak) <= node.wholeCores
}

func (q question) mostLeft(node *nodeRoom) (most float64) {
	add := func(s share, taken int64) { most = max(most, ratio(s.free-taken, s.all)) }
	add(node.cpus, int64(q.cpusOf(q.peak)))
	add(node.memory, q.memoryOf(q.peak).Of(v1.ResourceMemory))
	for _, devices := range node.devices {
		add(devices, q.peak.Devices.Of(devices.resource))
	}
	return most
}
