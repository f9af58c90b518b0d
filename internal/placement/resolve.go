package placement

// This file is the only reader of the fields of a class that decide places. It adds them to the node's
// configuration, and the rest of the planner knows only the resulting Policy. A new rule belongs here: it narrows
// the Policy, and then holds for admissions, dry runs, resizes, repairs and hints alike.

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/berth/berth/class"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/cpuchoice"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A Policy is what the node's configuration and a pod's class add up to. It is immutable.
type Policy struct {
	*managers

	// Class is empty for the node's own policy.
	Class string
	// Alignment has its policy and its scope filled in.
	Alignment topology.Alignment
	// PinsCPUs and PinsMemory say whether a Guaranteed container gets those to itself.
	PinsCPUs, PinsMemory bool
	// pinsPodLevel is false if a pod with pod-level resources gets nothing pinned.
	pinsPodLevel bool

	// nodes are the NUMA nodes that the pod may use.
	nodes topology.Set
	// allowedCPUs may be the pod's own; a repair takes any others away. givableCPUs are those that it may get now.
	allowedCPUs, givableCPUs topology.Set
	// cpuCapacity is how many CPUs each NUMA node has for the pod on the empty machine, by node id.
	cpuCapacity []int64
	// cpuRule, if set, tells a pod that is refused for lack of CPUs why some free ones do not count.
	cpuRule string

	memoryMode memoryMode
	pairing    pairingMode
	// admission is how a new pod without a hint is placed.
	admission procedure
}

// resolve returns the policy for a class, which may be nil.
func (p *Planner) resolve(c *class.Class) *Policy {
	c = p.filledIn(c)
	policy := &Policy{
		managers:     p.managersFor(c),
		Class:        c.Name,
		Alignment:    p.alignmentFor(c),
		PinsCPUs:     p.cpu.Static() && c.CPUs != class.Shared && c.CPUs != class.SharedLocal,
		PinsMemory:   p.memory.Static() && c.Memory != class.Unpinned,
		pinsPodLevel: p.config.PodLevelResourceManagers,
		nodes:        p.layout.Nodes(),
		memoryMode:   memoryAsOneBlock{},
		pairing:      preferredPairing{},
		admission:    ownProcedure{},
	}
	policy.limitCPUs(c)
	if c.Memory == class.Split {
		policy.memoryMode = splitMemory{}
	}
	if c.DevicePairing == class.Required {
		policy.pairing = requiredPairing{}
	}
	if p.config.StockKubelet {
		policy.admission = kubeletProcedure{fullPCPUsOnly: c.CPUOptions.FullPCPUsOnly}
	}
	return policy
}

// filledIn returns a copy of a class with the node's settings in the fields that it leaves out. A pod is stored
// with such a copy, so that its policy stays the same when the node's changes.
func (p *Planner) filledIn(written *class.Class) *class.Class {
	c := *cmp.Or(written, &class.Class{})
	node := p.config.CPU.Options
	c.Namespaces = nil
	c.Selector = nil
	c.TopologyPolicy = cmp.Or(c.TopologyPolicy, p.config.Alignment.Policy, topology.PolicyNone)
	c.TopologyScope = cmp.Or(c.TopologyScope, p.config.Alignment.Scope, topology.ScopeContainer)
	if c.Threads == class.OnePerCore {
		node.DistributeAcrossCores = false // it would leave no core whole
	}
	c.CPUOptions = new(*cmp.Or(c.CPUOptions, &class.CPUOptions{
		FullPCPUsOnly:            node.FullPCPUsOnly,
		DistributeAcrossNUMA:     node.DistributeAcrossNUMA,
		DistributeAcrossCores:    node.DistributeAcrossCores,
		AlignBySocket:            node.AlignBySocket,
		PreferAlignByUncoreCache: node.PreferAlignByUncoreCache,
	}))
	if c.Threads == class.OnePerCore {
		c.CPUOptions.FullPCPUsOnly = true
	}
	c.CPUs = cmp.Or(c.CPUs, class.Exclusive)
	c.Memory = cmp.Or(c.Memory, class.Pinned)
	c.DevicePairing = cmp.Or(c.DevicePairing, class.Preferred)
	return &c
}

// requiresClaims reports whether a new pod of a class, which may be nil, is refused if it cannot be aligned with its
// claims. The operator must have asked for that: a class that only inherits the node's strict policy does not.
func (p *Planner) requiresClaims(c *class.Class) bool {
	if c == nil || p.config.AlignClaims {
		return p.config.AlignClaims
	}
	written := p.classes[c.Name].written
	return written != nil && written.TopologyPolicy != "" && p.PolicyOf(c).strict()
}

// withSplitMemory stands in for the lost class of a running pod that is seen to have split memory.
func (p *Planner) withSplitMemory(todays *class.Class) *class.Class {
	c := p.filledIn(todays)
	c.Name = cmp.Or(c.Name, "adopted")
	c.Memory = class.Split
	return c
}

// canServe refuses a class that would silently do less on this node than it says.
func (p *Planner) canServe(written *class.Class) error {
	const needsStatic = "needs the node's cpuManagerPolicy to be static"
	c := p.filledIn(written)
	options := p.cpuOptionsFor(c)
	switch {
	case !p.cpu.Static() && written.CPUs != "" && written.CPUs != class.Shared:
		return fmt.Errorf("cpus: %q %s", written.CPUs, needsStatic)
	case !p.cpu.Static() && c.CPUKind != "":
		return errors.New("cpuKind: " + needsStatic)
	case !p.cpu.Static() && c.AsksForQuietCPUs():
		return errors.New("each of isolation, interrupts, wakeLatency and threads " + needsStatic)
	case !p.cpu.Static() && options != (cpumanager.Options{}):
		return errors.New("cpuOptions: " + needsStatic)
	case !p.memory.Static() && written.Memory != "" && written.Memory != class.Unpinned:
		return fmt.Errorf("memory: %q needs the node's memoryManagerPolicy to be Static", written.Memory)
	case options.AlignBySocket && c.TopologyPolicy == topology.PolicySingleNUMANode:
		return fmt.Errorf("cpuOptions: %w", errSocketsOnOneNode)
	}
	if err := p.cpu.CheckOptions(cpuchoice.Options(options)); err != nil {
		return fmt.Errorf("cpuOptions: %w", err)
	}
	if withheld := p.withheldBy(c); !withheld.IsEmpty() && withheld.Equal(p.cpu.SharedPool()) {
		return fmt.Errorf("cpuKind: the isolated CPUs %v are all that the shared pool has", withheld)
	}
	return nil
}

// withheldBy returns the CPUs that leave the shared pool once the class is defined.
func (p *Planner) withheldBy(c *class.Class) topology.Set {
	if c.CPUKind != topology.IsolatedCPU {
		return nil
	}
	return p.layout.CPUsOf(topology.IsolatedCPU).Intersect(p.cpu.SharedPool())
}

func (p *Planner) alignmentFor(c *class.Class) topology.Alignment {
	if c.TopologyPolicy == topology.PolicyNone {
		return noAlignment // as in the kubelet, the scope and the options then have no effect
	}
	alignment := p.config.Alignment
	alignment.Policy = c.TopologyPolicy
	alignment.Scope = c.TopologyScope
	return alignment
}

var noAlignment = topology.Alignment{Policy: topology.PolicyNone, Scope: topology.ScopeContainer}

// cpuOptionsFor keeps the node's strict-cpu-reservation.
func (p *Planner) cpuOptionsFor(c *class.Class) cpumanager.Options {
	return cpumanager.Options{
		FullPCPUsOnly:            c.CPUOptions.FullPCPUsOnly,
		StrictCPUReservation:     p.config.CPU.Options.StrictCPUReservation,
		DistributeAcrossNUMA:     c.CPUOptions.DistributeAcrossNUMA,
		DistributeAcrossCores:    c.CPUOptions.DistributeAcrossCores,
		AlignBySocket:            c.CPUOptions.AlignBySocket,
		PreferAlignByUncoreCache: c.CPUOptions.PreferAlignByUncoreCache,
	}
}

func (p *Planner) managersFor(c *class.Class) *managers {
	options := p.cpuOptionsFor(c)
	own := p.managers
	own.cpu = p.cpu.WithOptions(cpuchoice.Options(options))
	own.cpuCost = cpuCost(options, p.machine)
	return &own
}

// limitCPUs says which CPUs the pod may have, and which count on the empty machine. As in the kubelet, the reserved
// CPUs count there, but not under the rules that are Berth's own.
func (p *Policy) limitCPUs(c *class.Class) {
	onNodes := p.layout.CPUsOn(p.nodes)
	p.allowedCPUs = p.cpu.Allocatable().Intersect(onNodes)
	if c.CPUKind == "" {
		p.givableCPUs = p.allowedCPUs.Minus(p.withheld) // a pod that has withheld CPUs from earlier keeps them
	} else {
		p.allowedCPUs = p.allowedCPUs.Intersect(p.layout.CPUsOf(c.CPUKind))
		p.givableCPUs = p.allowedCPUs
	}

	counted := onNodes.Minus(p.withheld)
	if c.CPUKind != "" || p.takesFewestNodes() {
		counted = p.cpu.Givable(p.givableCPUs)
	}
	p.cpuCapacity = p.cpu.Need(0, counted).PerNode

	if c.CPUKind != "" {
		p.cpuRule = fmt.Sprintf("only %s CPUs count, and the machine has %d to give", c.CPUKind, p.givableCPUs.Len())
	} else if !p.withheld.IsEmpty() {
		p.cpuRule = fmt.Sprintf("the isolated CPUs %v are only for the classes that ask for them", p.withheld)
	}
}

// pinned returns the CPUs and the memory that a part of a pod is to have to itself.
func (p *Policy) pinned(pod *ledger.Pod, part part) (demand ledger.Demand) {
	asked, _ := part.of(pod)
	if p.PinsCPUs {
		demand.CPUs = asked.CPUs
	}
	if p.PinsMemory {
		demand.Memory = asked.Memory
	}
	if pod.PodLevel == nil {
		return demand
	}
	podScope := p.Alignment.Scope == topology.ScopePod
	switch {
	case !p.pinsPodLevel || part == wholePod && !podScope:
		return ledger.Demand{}
	case podScope && pod.PodLevel.Demand.CPUs == 0:
		demand.CPUs = 0 // there is no allocation of which it could have a slice
	}
	return demand
}

// strict reports whether a pod is refused rather than misaligned.
func (p *Policy) strict() bool {
	return p.Alignment.Policy != topology.PolicyNone && p.Alignment.Policy != topology.PolicyBestEffort
}

// takesFewestNodes reports whether the widest resource decides the number of NUMA nodes, and the others follow.
func (p *Policy) takesFewestNodes() bool { return p.Alignment.Policy == class.FewestNUMANodes }

// The functions below need no planner, since a pod's own class alone decides them.

// MixesCPUs reports whether a pod's containers run on shared CPUs beside their own. They then get the whole part
// of a request such as 4.5 CPUs to themselves.
func MixesCPUs(pod *ledger.Pod) bool {
	return pod.Class != nil && pod.Class.CPUs == class.ExclusiveAndShared
}

// usesOneThreadPerCore reports whether a pod leaves the other threads of its cores idle.
func usesOneThreadPerCore(pod *ledger.Pod) bool {
	return pod.Class != nil && pod.Class.Threads == class.OnePerCore
}

// sharesLocally reports whether a container without CPUs of its own stays on the nodes of its memory and devices.
func sharesLocally(pod *ledger.Pod) bool {
	return pod.Class != nil && pod.Class.CPUs == class.SharedLocal
}

// HasLocalRequests reports whether a pod's containers without CPUs of their own keep their requests on their NUMA nodes.
func HasLocalRequests(pod *ledger.Pod) bool { return sharesLocally(pod) || MixesCPUs(pod) }

// FollowsWidestResource reports whether a pod is meant to have all its resources on the nodes that the widest needs.
func FollowsWidestResource(pod *ledger.Pod) bool {
	return pod.Class != nil && pod.Class.TopologyPolicy == class.FewestNUMANodes
}
