package placement

// The search only notes where it failed, since most failures are got round. Explaining one costs further
// searches, and is done once, for the failure that stands.

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

type cause int

const (
	noFailure cause = iota
	noAlignedSet
	tooFewDevices
	devicesApart
	tooFewCPUs
	splitCore
	tooLittleMemory
	emptyPodPool
	lastSharedCPU
	noSuchNode
	unknownMemory
)

// A failure is what there is to know of a part that found no place.
type failure struct {
	cause   cause
	request *request
	where   choice
	free    freeResources
	// order is that of the pass that failed.
	order []part
	// resource is set for tooFewDevices and emptyPodPool.
	resource v1.ResourceName
	// stranded is set for lastSharedCPU.
	stranded *ledger.Pod
}

// An explainer turns a failure into a refusal.
type explainer struct {
	*problem
	*failure

	planned *ledger.Pod
}

// maxNames keeps a refusal short enough for an event.
const maxNames = 8

// refusal explains an attempt that has failed.
func (a *attempt) refusal() *ledger.Refusal {
	if a.search.Stopped() {
		return outOfTime(a.pod)
	}
	mayHavePlace := a.mayHavePlace()
	refusal := explainer{&a.problem, &a.failure, a.planned}.explain()
	if a.search.Stopped() {
		return outOfTime(a.pod)
	}
	refusal.Pod = a.pod.String()
	if mayHavePlace {
		refusal.Err = ErrOutOfTime
		refusal.Retryable = true
	}
	return refusal
}

// mayHavePlace reports whether a failed attempt might have succeeded with more time.
func (a *attempt) mayHavePlace() bool {
	return a.search.GaveUp() && (a.planned == nil || a.totalsFit())
}

func outOfTime(pod *ledger.Pod) *ledger.Refusal {
	return &ledger.Refusal{
		Reason:    ledger.UnexpectedAdmissionError,
		Pod:       pod.String(),
		Detail:    "it takes too long to plan",
		Err:       ErrOutOfTime,
		Retryable: true,
	}
}

func (e explainer) explain() *ledger.Refusal {
	var refusal *ledger.Refusal
	switch e.cause {
	case noAlignedSet:
		refusal = e.explainMisalignment()
	case tooFewDevices:
		refusal = e.explainDevices()
	case devicesApart:
		refusal = &ledger.Refusal{
			Reason: ledger.TopologyAffinityError,
			Detail: "devicePairing is required, and too few free devices are known to share a PCIe root port",
		}
	case tooFewCPUs:
		refusal = e.explainCPUs()
	case splitCore:
		refusal = e.explainSplitCore()
	case tooLittleMemory:
		refusal = e.explainMemory()
	case emptyPodPool:
		return e.explainPodPool()
	case lastSharedCPU:
		return &ledger.Refusal{
			Reason:    ledger.UnexpectedAdmissionError,
			Detail:    fmt.Sprintf("it would take the last CPU of the shared pool, in which pod %v runs", e.stranded),
			Shortfall: e.sharedPoolShortfall(),
		}
	case noSuchNode:
		return &ledger.Refusal{
			Reason: ledger.TopologyAffinityError,
			Detail: fmt.Sprintf("the machine has no NUMA node %v", e.pod.Within),
		}
	case unknownMemory:
		return &ledger.Refusal{
			Reason: ledger.UnexpectedAdmissionError,
			Detail: fmt.Sprintf("its memory cannot be pinned, since the file %s is missing", e.machine.MissingMeminfo),
		}
	default:
		return &ledger.Refusal{Reason: ledger.UnexpectedAdmissionError, Detail: "no place was found"}
	}
	refusal.Container = e.request.name
	if nodes := e.confinedTo(); !nodes.IsEmpty() {
		refusal.Detail = fmt.Sprintf("it cannot grow on NUMA node %v: %s", nodes, refusal.Detail)
		if e.strict() && e.cause != splitCore {
			refusal.Reason = ledger.TopologyAffinityError
		}
	}
	refusal.Detail += e.describeOwnContainers(refusal.Shortfall)
	for _, shortfall := range refusal.Alongside {
		refusal.Detail += e.describeOwnContainers(shortfall)
	}
	refusal.Detail += e.describeMovableOnly(refusal) + e.describeCPURule(refusal)
	if !e.pod.Within.IsEmpty() {
		refusal.Detail += fmt.Sprintf(" (only the selected NUMA node %v counts)", e.pod.Within)
	}
	return refusal
}

// describeMovableOnly says why memory that a refusal lists as free may be of no use.
func (e explainer) describeMovableOnly(refusal *ledger.Refusal) string {
	isMemory := func(s ledger.Shortfall) bool { return e.memory.Allocatable().PerNode(s.Resource) != nil }
	if !isMemory(refusal.Shortfall) && !slices.ContainsFunc(refusal.Alongside, isMemory) {
		return ""
	}
	nodes := e.machine.MovableOnlyNodes()
	if nodes.IsEmpty() {
		return ""
	}
	return fmt.Sprintf("; NUMA nodes {%v} have no normal memory, and serve only together with one that has", nodes)
}

// describeCPURule says which CPUs a refusal does not count as free.
func (e explainer) describeCPURule(refusal *ledger.Refusal) string {
	isCPU := func(s ledger.Shortfall) bool { return s.Resource == v1.ResourceCPU }
	if e.cpuRule == "" || !isCPU(refusal.Shortfall) && !slices.ContainsFunc(refusal.Alongside, isCPU) {
		return ""
	}
	return "; " + e.cpuRule
}

// confinedTo returns the nodes to which what the pod keeps has bound the failed part, if it has.
func (e explainer) confinedTo() topology.Set {
	switch {
	case !e.where.stays:
		return nil
	case e.cause == tooLittleMemory && !e.request.keep.Mems.IsEmpty():
		return e.request.keep.Mems
	default:
		return e.where.nodes
	}
}

// shortfall lists what is free on each of the nodes that has the resource at all.
// No nodes means all that the pod may use.
func (e explainer) shortfall(
	resource v1.ResourceName,
	need, capacity topology.Need,
	nodes topology.Set,
) ledger.Shortfall {
	if nodes.IsEmpty() {
		nodes = e.nodes
	}
	shortfall := ledger.Shortfall{Resource: resource, Requested: need.Amount}
	shortfall.Free = make([]ledger.NodeAmount, 0, nodes.Len())
	for id := range nodes.All() {
		if capacity.On(id) > 0 {
			shortfall.Free = append(shortfall.Free, ledger.NodeAmount{Node: id, Quantity: need.On(id)})
		}
	}
	return shortfall
}

func (e explainer) cpuShortfall(count int, free, nodes topology.Set) ledger.Shortfall {
	return e.shortfall(v1.ResourceCPU, e.cpu.Need(count, free), e.cpu.Capacity(count), nodes)
}

// sharedPoolShortfall does not count the pool's last CPU as free.
func (e explainer) sharedPoolShortfall() ledger.Shortfall {
	taken := e.planned.CPUs().Minus(e.keptCPUs)
	return e.cpuShortfall(taken.Len(), taken.Minus(topology.NewSet(taken.Max())), nil)
}

// blame makes a refusal about a range of the query's needs.
func (e explainer) blame(
	reason ledger.Reason,
	detail string,
	q *numaQuery,
	from, to int,
	nodes topology.Set,
) *ledger.Refusal {
	if from == to {
		return &ledger.Refusal{Reason: reason, Detail: detail}
	}
	var all []ledger.Shortfall
	for i := from; i < to; i++ {
		all = append(all, e.shortfall(q.capacities[i].resource, q.Needs[i], q.capacities[i].need, nodes))
	}
	return &ledger.Refusal{Reason: reason, Detail: detail, Shortfall: all[0], Alongside: all[1:]}
}

func (e explainer) explainDevices() *ledger.Refusal {
	devices := e.free.devices.of(e.resource)
	count := e.request.demand.Devices.Of(e.resource)
	need := e.devices.Need(devices.Inventory, count, devices.positions)
	shortfall := e.shortfall(e.resource, need, e.devices.Capacity(devices.Inventory, count), e.where.nodes)
	if len(devices.Groups) == 0 || devices.Groups[0].Nodes.IsEmpty() {
		withoutNode := int64(devices.positions.Len()) - need.Supply(e.layout.Nodes())
		shortfall.Free = append(shortfall.Free, ledger.NodeAmount{Node: ledger.NoNode, Quantity: withoutNode})
	}
	return &ledger.Refusal{
		Reason:    ledger.UnexpectedAdmissionError,
		Detail:    "too few devices are free" + e.describeHealth(e.resource),
		Shortfall: shortfall,
	}
}

func (e explainer) describeHealth(resource v1.ResourceName) string {
	pool, offered := e.others.usage.Pool(resource)
	if !offered || pool.Healthy.Len() == len(pool.Devices) {
		return ""
	}
	return fmt.Sprintf(" (%d of %d are unhealthy)", len(pool.Devices)-pool.Healthy.Len(), len(pool.Devices))
}

// missingCPUs returns how many CPUs the failed part lacks, and which were there for it.
func (e explainer) missingCPUs() (count int, free topology.Set) {
	kept := e.request.keep.CPUs
	return e.request.demand.CPUs - kept.Len(), e.cpu.On(e.where.nodes, e.free.cpus.Minus(kept))
}

func (e explainer) explainCPUs() *ledger.Refusal {
	count, free := e.missingCPUs()
	return &ledger.Refusal{
		Reason:    ledger.UnexpectedAdmissionError,
		Detail:    "too few CPUs are free",
		Shortfall: e.cpuShortfall(count, free, e.where.nodes),
	}
}

// explainSplitCore counts only whole cores as free, and lists none if no shortage is the cause.
func (e explainer) explainSplitCore() *ledger.Refusal {
	count, free := e.missingCPUs()
	refusal := &ledger.Refusal{Reason: ledger.SMTAlignmentError, Detail: "full-pcpus-only is set, and "}
	refusal.Shortfall = ledger.Shortfall{Resource: v1.ResourceCPU, Requested: int64(count)}
	usable := e.cpu.WholeCores(e.cpu.Allocatable())
	whole := e.cpu.WholeCores(free)
	switch {
	case count <= usable.Len() && !e.isWholeCores(count):
		threads := 0
		for _, core := range e.machine.Cores {
			threads = max(threads, core.Size())
		}
		refusal.Detail += fmt.Sprintf("%d is no whole number of cores, which have %d threads", count, threads)
	case count <= whole.Len():
		refusal.Detail += fmt.Sprintf("the free whole cores, which differ in size, do not add up to %d", count)
	default:
		refusal.Detail += "too few whole cores are free"
		refusal.Shortfall = e.cpuShortfall(count, whole, e.where.nodes)
		if strays := free.Minus(usable); !strays.IsEmpty() {
			refusal.Detail += fmt.Sprintf("; CPUs %v are free, but are siblings of reserved CPUs", strays)
		}
		if strays := free.Intersect(usable).Minus(whole); !strays.IsEmpty() {
			refusal.Detail += fmt.Sprintf("; CPUs %v are free, but their siblings are taken", strays)
		}
	}
	return refusal
}

func (e explainer) explainMemory() *ledger.Refusal {
	const reason, detail = ledger.UnexpectedAdmissionError, "too little memory is free"
	q := e.newMemoryQuery(e.request, &e.free)
	types := len(q.capacities)
	nodes := e.confinedTo()
	if nodes.IsEmpty() {
		nodes = e.nodes
	}
	for i, need := range q.Needs[:types] {
		if need.Supply(nodes) < need.Amount {
			return e.blame(reason, detail, q, i, i+1, nodes)
		}
	}
	roomy := e.confinedTo()
	if roomy.IsEmpty() {
		roomy = e.search.Narrowest(&topology.Query{Needs: q.Needs, Open: nodes})
	}
	return e.blame(reason, e.describeGroupInTheWay(roomy), q, 0, types, nodes)
}

// describeGroupInTheWay names the owner of memory that keeps the nodes from serving as one set.
func (e explainer) describeGroupInTheWay(nodes topology.Set) string {
	for _, group := range e.free.memory {
		if !group.Nodes.Intersects(nodes) || e.memoryMode.canJoin(group.Nodes, nodes) {
			continue
		}
		owner := "another container of this pod"
		if e.others.usage.Memory.Find(group.Nodes) >= 0 && e.search.Charge(neighbourCost*e.others.count()) {
			isInGroup := func(pod *ledger.Pod) bool { return hasMemoryOn(pod, group.Nodes.Equal) }
			owner = fmt.Sprint("pod ", e.others.find(e.pod, isInGroup))
		}
		const rule = "a node serves only one set of nodes at a time (a class with memory: split has no such rule)"
		return fmt.Sprintf("NUMA nodes {%v} have room, but %s has memory on {%v}, and %s",
			nodes, owner, group.Nodes, rule)
	}
	return fmt.Sprintf("NUMA nodes {%v} have room, but were not found in time", nodes)
}

func (e explainer) explainPodPool() *ledger.Refusal {
	lacks := "CPUs"
	requested := int64(e.whole.demand.CPUs)
	if e.resource == v1.ResourceMemory {
		lacks = "memory"
		requested = e.whole.demand.Memory.Of(v1.ResourceMemory)
	}
	return &ledger.Refusal{
		Reason:    ledger.EmptyPodSharedPoolError,
		Container: e.request.name,
		Detail:    fmt.Sprintf("the containers beside it take all the pod's %s for themselves", lacks),
		Shortfall: ledger.Shortfall{Resource: e.resource, Requested: requested},
	}
}

// describeOwnContainers says how much of a resource the pod's other containers have taken from what was free.
func (e explainer) describeOwnContainers(shortfall ledger.Shortfall) string {
	if e.request.part == wholePod || len(shortfall.Free) == 0 {
		return ""
	}
	var names []string
	var taken int64
	for _, i := range e.order[:slices.Index(e.order, e.request.part)] {
		other := &e.containers[i]
		amount := other.demand.Memory.Of(shortfall.Resource) + other.demand.Devices.Of(shortfall.Resource)
		if shortfall.Resource == v1.ResourceCPU {
			amount = int64(other.demand.CPUs)
		}
		if amount > 0 && e.pod.RunTogether(int(i), int(e.request.part)) {
			names = append(names, other.name)
			taken += amount
		}
	}
	if taken == 0 {
		return ""
	}
	return fmt.Sprintf("; the pod's own containers (%s) already take %s of %s",
		listNames(names), shortfall.Format(taken), shortfall.Resource)
}

func listNames(names []string) string { return listUpTo(maxNames, names) }

func listUpTo(most int, names []string) string {
	if more := len(names) - most; more > 0 {
		return fmt.Sprintf("%s, %d more", strings.Join(names[:most], ", "), more)
	}
	return strings.Join(names, ", ")
}
