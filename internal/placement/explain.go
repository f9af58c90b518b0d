package placement

// The search only notes where it failed, since most failures are got round. Explaining one costs further
// searches, and is done once, for the failure that stands.

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/bitset"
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
	order []int
	// resource is set for tooFewDevices and emptyPodPool.
	resource v1.ResourceName
	// stranded is set for lastSharedCPU.
	stranded *ledger.Pod
}

// maxNames keeps a refusal short enough for an event.
const maxNames = 8

// refusal explains an attempt that has failed.
func (a *attempt) refusal() *ledger.Refusal {
	if a.search.Stopped() {
		return outOfTime(a.pod)
	}
	mayHavePlace := a.mayHavePlace()
	refusal := a.explain()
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

func (a *attempt) explain() *ledger.Refusal {
	f := &a.failure
	var refusal *ledger.Refusal
	switch f.cause {
	case noAlignedSet:
		refusal = a.explainMisalignment(f)
	case tooFewDevices:
		refusal = a.explainDevices(f)
	case devicesApart:
		refusal = &ledger.Refusal{
			Reason: ledger.TopologyAffinityError,
			Detail: "devicePairing is required, and too few free devices are known to share a PCIe root port",
		}
	case tooFewCPUs:
		refusal = a.explainCPUs(f)
	case splitCore:
		refusal = a.explainSplitCore(f)
	case tooLittleMemory:
		refusal = a.explainMemory(f)
	case emptyPodPool:
		return a.explainPodPool(f)
	case lastSharedCPU:
		return &ledger.Refusal{
			Reason:    ledger.UnexpectedAdmissionError,
			Detail:    fmt.Sprintf("it would take the last CPU of the shared pool, in which pod %v runs", f.stranded),
			Shortfall: a.sharedPoolShortfall(),
		}
	case noSuchNode:
		return &ledger.Refusal{
			Reason: ledger.TopologyAffinityError,
			Detail: fmt.Sprintf("the machine has no NUMA node %v", a.pod.Within),
		}
	case unknownMemory:
		return &ledger.Refusal{
			Reason: ledger.UnexpectedAdmissionError,
			Detail: fmt.Sprintf("its memory cannot be pinned, since the file %s is missing", a.machine.MissingMeminfo),
		}
	default:
		return &ledger.Refusal{Reason: ledger.UnexpectedAdmissionError, Detail: "no place was found"}
	}
	refusal.Container = f.request.name
	if nodes := a.confinedTo(f); !nodes.IsEmpty() {
		refusal.Detail = fmt.Sprintf("it cannot grow on NUMA node %v: %s", nodes, refusal.Detail)
		if a.strict() && f.cause != splitCore {
			refusal.Reason = ledger.TopologyAffinityError
		}
	}
	refusal.Detail += a.describeOwnContainers(f, refusal.Shortfall)
	for _, shortfall := range refusal.Alongside {
		refusal.Detail += a.describeOwnContainers(f, shortfall)
	}
	refusal.Detail += a.describeMovableOnly(refusal) + a.describeKind(refusal)
	if !a.pod.Within.IsEmpty() {
		refusal.Detail += fmt.Sprintf(" (only the selected NUMA node %v counts)", a.pod.Within)
	}
	return refusal
}

// describeMovableOnly says why memory that a refusal lists as free may be of no use.
func (a *attempt) describeMovableOnly(refusal *ledger.Refusal) string {
	isMemory := func(s ledger.Shortfall) bool { return a.memory.Allocatable().PerNode(s.Resource) != nil }
	if !isMemory(refusal.Shortfall) && !slices.ContainsFunc(refusal.Alongside, isMemory) {
		return ""
	}
	nodes := a.machine.MovableOnlyNodes()
	if nodes.IsEmpty() {
		return ""
	}
	return fmt.Sprintf("; NUMA nodes {%v} have no normal memory, and serve only together with one that has", nodes)
}

// describeKind says which CPUs a refusal does not count as free.
func (a *attempt) describeKind(refusal *ledger.Refusal) string {
	isCPU := func(s ledger.Shortfall) bool { return s.Resource == v1.ResourceCPU }
	switch {
	case !isCPU(refusal.Shortfall) && !slices.ContainsFunc(refusal.Alongside, isCPU):
		return ""
	case a.cpuKind != "":
		return fmt.Sprintf("; only %s CPUs count, and the machine has %d to give", a.cpuKind, a.cpus.Len())
	case !a.withheld.IsEmpty():
		return fmt.Sprintf("; the isolated CPUs %v are only for the classes that ask for them", a.withheld)
	default:
		return ""
	}
}

// confinedTo returns the nodes to which what the pod keeps has bound the failed part, if it has.
func (a *attempt) confinedTo(f *failure) topology.Set {
	switch {
	case !f.where.stays:
		return nil
	case f.cause == tooLittleMemory && !f.request.keep.Mems.IsEmpty():
		return f.request.keep.Mems
	default:
		return f.where.nodes
	}
}

// shortfall lists what is free on each of the nodes that has the resource at all.
// No nodes means all that the pod may use.
func (a *attempt) shortfall(
	resource v1.ResourceName,
	need, capacity topology.Need,
	nodes topology.Set,
) ledger.Shortfall {
	if nodes.IsEmpty() {
		nodes = a.nodes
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

func (a *attempt) cpuShortfall(count int, free, nodes topology.Set) ledger.Shortfall {
	return a.shortfall(v1.ResourceCPU, a.cpu.Need(count, free), a.cpu.Capacity(count), nodes)
}

// sharedPoolShortfall does not count the pool's last CPU as free.
func (a *attempt) sharedPoolShortfall() ledger.Shortfall {
	taken := a.planned.CPUs().Minus(a.keptCPUs)
	return a.cpuShortfall(taken.Len(), taken.Minus(bitset.Of(taken.Max())), nil)
}

// blame makes a refusal about a range of the query's needs.
func (a *attempt) blame(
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
		all = append(all, a.shortfall(q.capacities[i].resource, q.Needs[i], q.capacities[i].need, nodes))
	}
	return &ledger.Refusal{Reason: reason, Detail: detail, Shortfall: all[0], Alongside: all[1:]}
}

func (a *attempt) explainDevices(f *failure) *ledger.Refusal {
	devices := f.free.devicesOf(f.resource)
	count := f.request.demand.Devices.Of(f.resource)
	need := a.devices.Need(devices.Inventory, count, devices.free)
	shortfall := a.shortfall(f.resource, need, a.devices.Capacity(devices.Inventory, count), f.where.nodes)
	if len(devices.Groups) == 0 || devices.Groups[0].Nodes.IsEmpty() {
		withoutNode := int64(devices.free.Len()) - need.Supply(a.layout.Nodes())
		shortfall.Free = append(shortfall.Free, ledger.NodeAmount{Node: ledger.NoNode, Quantity: withoutNode})
	}
	return &ledger.Refusal{
		Reason:    ledger.UnexpectedAdmissionError,
		Detail:    "too few devices are free" + a.describeHealth(f.resource),
		Shortfall: shortfall,
	}
}

func (a *attempt) describeHealth(resource v1.ResourceName) string {
	pool, offered := a.others.usage.Pool(resource)
	if !offered || pool.Healthy.Len() == len(pool.Devices) {
		return ""
	}
	return fmt.Sprintf(" (%d of %d are unhealthy)", len(pool.Devices)-pool.Healthy.Len(), len(pool.Devices))
}

// missingCPUs returns how many CPUs the failed part lacks, and which were there for it.
func (a *attempt) missingCPUs(f *failure) (count int, free topology.Set) {
	kept := f.request.keep.CPUs
	return f.request.demand.CPUs - kept.Len(), a.cpu.On(f.where.nodes, f.free.cpus.Minus(kept))
}

func (a *attempt) explainCPUs(f *failure) *ledger.Refusal {
	count, free := a.missingCPUs(f)
	return &ledger.Refusal{
		Reason:    ledger.UnexpectedAdmissionError,
		Detail:    "too few CPUs are free",
		Shortfall: a.cpuShortfall(count, free, f.where.nodes),
	}
}

// explainSplitCore counts only whole cores as free, and lists none if no shortage is the cause.
func (a *attempt) explainSplitCore(f *failure) *ledger.Refusal {
	count, free := a.missingCPUs(f)
	refusal := &ledger.Refusal{Reason: ledger.SMTAlignmentError, Detail: "full-pcpus-only is set, and "}
	refusal.Shortfall = ledger.Shortfall{Resource: v1.ResourceCPU, Requested: int64(count)}
	usable := a.cpu.WholeCores(a.cpu.Allocatable())
	whole := a.cpu.WholeCores(free)
	switch {
	case count <= usable.Len() && !a.isWholeCores(count):
		threads := 0
		for _, core := range a.machine.Cores {
			threads = max(threads, core.Size())
		}
		refusal.Detail += fmt.Sprintf("%d is no whole number of cores, which have %d threads", count, threads)
	case count <= whole.Len():
		refusal.Detail += fmt.Sprintf("the free whole cores, which differ in size, do not add up to %d", count)
	default:
		refusal.Detail += "too few whole cores are free"
		refusal.Shortfall = a.cpuShortfall(count, whole, f.where.nodes)
		if strays := free.Minus(usable); !strays.IsEmpty() {
			refusal.Detail += fmt.Sprintf("; CPUs %v are free, but are siblings of reserved CPUs", strays)
		}
		if strays := free.Intersect(usable).Minus(whole); !strays.IsEmpty() {
			refusal.Detail += fmt.Sprintf("; CPUs %v are free, but their siblings are taken", strays)
		}
	}
	return refusal
}

func (a *attempt) explainMemory(f *failure) *ledger.Refusal {
	const reason, detail = ledger.UnexpectedAdmissionError, "too little memory is free"
	q := a.newMemoryQuery(f.request, &f.free)
	types := len(q.capacities)
	nodes := a.confinedTo(f)
	if nodes.IsEmpty() {
		nodes = a.nodes
	}
	for i, need := range q.Needs[:types] {
		if need.Supply(nodes) < need.Amount {
			return a.blame(reason, detail, q, i, i+1, nodes)
		}
	}
	roomy := a.confinedTo(f)
	if roomy.IsEmpty() {
		roomy = a.search.Narrowest(&topology.Query{Needs: q.Needs, Open: nodes})
	}
	return a.blame(reason, a.describeGroupInTheWay(f, roomy), q, 0, types, nodes)
}

// describeGroupInTheWay names the owner of memory that keeps the nodes from serving as one set.
func (a *attempt) describeGroupInTheWay(f *failure, nodes topology.Set) string {
	for _, group := range f.free.memory {
		canJoin := group.Nodes.Equal(nodes)
		if a.splitsMemory {
			canJoin = group.Nodes.Len() == 1
		}
		if canJoin || !group.Nodes.Intersects(nodes) {
			continue
		}
		owner := "another container of this pod"
		if a.others.usage.Memory.Find(group.Nodes) >= 0 && a.search.Charge(neighbourCost*a.others.count()) {
			isInGroup := func(pod *ledger.Pod) bool { return hasMemoryOn(pod, group.Nodes.Equal) }
			owner = fmt.Sprint("pod ", a.others.find(a.pod, isInGroup))
		}
		const rule = "a node serves only one set of nodes at a time"
		return fmt.Sprintf("NUMA nodes {%v} have room, but %s has memory on {%v}, and %s",
			nodes, owner, group.Nodes, rule)
	}
	return fmt.Sprintf("NUMA nodes {%v} have room, but were not found in time", nodes)
}

func (a *attempt) explainPodPool(f *failure) *ledger.Refusal {
	lacks := "CPUs"
	requested := int64(a.whole.demand.CPUs)
	if f.resource == v1.ResourceMemory {
		lacks = "memory"
		requested = a.whole.demand.Memory.Of(v1.ResourceMemory)
	}
	return &ledger.Refusal{
		Reason:    ledger.EmptyPodSharedPoolError,
		Container: f.request.name,
		Detail:    fmt.Sprintf("the containers beside it take all the pod's %s for themselves", lacks),
		Shortfall: ledger.Shortfall{Resource: f.resource, Requested: requested},
	}
}

// describeOwnContainers says how much of a resource the pod's other containers have taken from what was free.
func (a *attempt) describeOwnContainers(f *failure, shortfall ledger.Shortfall) string {
	if f.request.part == wholePod || len(shortfall.Free) == 0 {
		return ""
	}
	var names []string
	var taken int64
	for _, i := range f.order[:slices.Index(f.order, f.request.part)] {
		other := &a.containers[i]
		amount := other.demand.Memory.Of(shortfall.Resource) + other.demand.Devices.Of(shortfall.Resource)
		if shortfall.Resource == v1.ResourceCPU {
			amount = int64(other.demand.CPUs)
		}
		if amount > 0 && a.pod.RunTogether(i, f.request.part) {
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
