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

	cpus            share
	memory, devices []share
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
func (v View) Room() *Room {
	p, s := v.planner, v.snapshot
	usage := s.Usage()
	r := &Room{view: v, sharedCPUs: s.SharedCPUs().Len(), threads: p.cpu.ThreadsPerCore()}
	r.isPlain = !s.Incomplete() && s.Len() < ledger.MaxPods && len(usage.Local) == 0 && p.machine.MissingMeminfo == ""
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
		room.memory = append(room.memory, share{memory.Resource, left[id], memory.PerNode[id]})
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

// Shortcut returns false if it takes a plan to tell.
func (r *Room) Shortcut(o *Outline) (Shortcut, bool) {
	q, isPlain := r.ask(o)
	switch {
	case !isPlain:
		return Shortcut{}, false
	case !q.needs(o.peak):
		return Shortcut{}, r.sharedCPUs > 0
	case !q.takesLowestNode() || q.cpusOf(o.peak) >= r.sharedCPUs:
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

// A question is an outline under the policy that one machine has for it.
type question struct {
	*Room
	*Outline

	policy *Policy
}

func (r *Room) ask(o *Outline) (_ question, isPlain bool) {
	v := r.view
	if !r.isPlain || !o.isPlain || v.snapshot.Pod(o.request.UID) != nil {
		return question{}, false
	}
	c, refusal := v.classOf(o.request)
	policy := v.planner.PolicyOf(c)
	lacksClass := o.request.NamedClass != "" && o.request.NamedClass != policy.Class
	if refusal != nil || lacksClass || HasLocalRequests(&ledger.Pod{Class: c}) {
		return question{}, false
	}
	if v.planner.config.StockKubelet && (o.hasInit || !o.near.IsEmpty()) {
		return question{}, false
	}
	resources := 0
	for _, amount := range o.peak.Devices {
		if _, offered := v.snapshot.Usage().Pool(amount.Resource); !offered {
			continue
		}
		resources++
		if resources > 1 || !slices.Contains(r.plainPools, amount.Resource) {
			return question{}, false // several resources are paired
		}
	}
	return question{r, o, policy}, true
}

// takesLowestNode reports whether the policy puts a pod on the lowest NUMA node on which it fits.
func (q question) takesLowestNode() bool {
	p := q.policy
	ranksNodes := p.Alignment.Strategy != "" || p.Alignment.PreferClosest && p.Alignment.Policy != topology.PolicySingleNUMANode
	hasOwnRules := p.confined() || p.memoryMode != memoryAsOneBlock{} || p.pairing != preferredPairing{} ||
		p.cpu.Options().AlignBySocket || !p.givableCPUs.Equal(q.view.planner.own.givableCPUs)
	return p.Alignment.Policy != topology.PolicyNone && !ranksNodes && !hasOwnRules
}

func (q question) cpusOf(demand ledger.Demand) int {
	if !q.policy.PinsCPUs {
		return 0
	}
	return demand.CPUs
}

func (q question) memoryOf(demand ledger.Demand) ledger.Amounts {
	if !q.policy.PinsMemory {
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
		if !node.servesMemory || freeOf(node.memory, amount.Resource) < amount.Quantity {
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
			return q.policy.Alignment.Scope != topology.ScopePod
		}
	}
	return false
}

// hasWholeCores is true unless full-pcpus-only may stand in the way.
func (q question) hasWholeCores(node *nodeRoom) bool {
	if !q.policy.cpu.Options().FullPCPUsOnly {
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
	for _, memory := range node.memory {
		if memory.resource == v1.ResourceMemory {
			add(memory, q.memoryOf(q.peak).Of(v1.ResourceMemory))
		}
	}
	for _, devices := range node.devices {
		add(devices, q.peak.Devices.Of(devices.resource))
	}
	return most
}
