package planner

// How well a grant is aligned is worked out from what it holds, whatever the policy was. So it is true of
// pods that another manager has placed too, and follows a resize or a repair.

import (
	"slices"
	"sync"

	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/pairing"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/topology"
)

// Alignment says how well what one container, or a pod as a whole, has to itself goes together.
// A field is empty if there is nothing to judge.
type Alignment struct {
	// Container is empty for a pod's own allocation.
	Container string
	NUMA      NUMAAlignment
	PCIe      PCIeAlignment
	// CPUKind is that of all its exclusive CPUs, or MixedCPUs.
	CPUKind topology.CPUKind
}

// NUMAAlignment says whether CPUs, memory and devices lie on the same NUMA nodes, and on no more than each needs.
type NUMAAlignment string

// PCIeAlignment says how near the devices of a container's resources are, matched one to one. Of three or
// more resources, the two that are furthest apart count.
type PCIeAlignment string

// The values of an Alignment.
const (
	NUMAAligned    NUMAAlignment = "aligned"
	NUMAMisaligned NUMAAlignment = "misaligned"

	SameRootPort    PCIeAlignment = "root-port" // behind one switch, or on one card
	SameRootComplex PCIeAlignment = "root-complex"
	PCIeApart       PCIeAlignment = "apart"

	MixedCPUs topology.CPUKind = "mixed"
)

// Alignments judges the pod's own allocation, if it has one, and then each container.
func (g Grant) Alignments() (all []Alignment) {
	if g.pod == nil || g.around.Allocatable().Layout == nil {
		return nil
	}
	// In the scope pod, a container is on the nodes that suit the whole pod.
	podIsAligned := sync.OnceValue(func() bool { return g.judgeNUMA(ledger.Whole(g.pod)) == NUMAAligned })
	if whole := g.pod.PodLevel; whole != nil && len(whole.CPUs)+len(whole.Mems) > 0 {
		all = append(all, Alignment{NUMA: g.judgeNUMA(ledger.Whole(g.pod)), CPUKind: g.kindOf(whole.CPUs)})
	}
	for i := range g.pod.Containers {
		c := &g.pod.Containers[i]
		numa := g.judgeNUMA(c)
		if numa == NUMAMisaligned && podIsAligned() {
			numa = NUMAAligned
		}
		all = append(all, Alignment{Container: c.Name, NUMA: numa, PCIe: judgePCIe(c), CPUKind: g.kindOf(c.CPUs)})
	}
	return all
}

func (g Grant) kindOf(cpus topology.Set) topology.CPUKind {
	if cpus.IsEmpty() {
		return ""
	}
	for _, kind := range topology.CPUKinds() {
		if cpus.Within(g.around.Allocatable().Layout.CPUsOf(kind)) {
			return kind
		}
	}
	return MixedCPUs
}

// judgeNUMA gives no verdict if only a device that may be another container's is elsewhere.
func (g Grant) judgeNUMA(c *ledger.Container) NUMAAlignment {
	verdict := g.judgeWithAllDevices(c)
	isUncertain := func(device ledger.OutsideDevice) bool { return device.Uncertain }
	if verdict != NUMAMisaligned || !slices.ContainsFunc(c.Outside, isUncertain) {
		return verdict
	}
	certain := *c
	certain.Outside = slices.DeleteFunc(slices.Clone(c.Outside), isUncertain)
	if g.judgeWithAllDevices(&certain) == NUMAMisaligned {
		return NUMAMisaligned
	}
	return ""
}

func (g Grant) judgeWithAllDevices(c *ledger.Container) NUMAAlignment {
	nodes := g.nodesOf(c)
	if nodes.IsEmpty() {
		return ""
	}
	if nodes.Len() == 1 {
		return NUMAAligned
	}
	if placement.FollowsWidestResource(g.pod) && nodes.Within(c.Nodes) {
		return NUMAAligned
	}
	budget := &topology.Budget{Settle: judgingSteps, Stop: 2 * judgingSteps}
	search := g.around.Allocatable().Layout.NewSearchWithin(budget)
	for _, needs := range g.capacitiesFor(c) {
		// The width is 0 if the devices' plugin is away.
		if width := search.Width(needs...); width != 0 && width != nodes.Len() {
			return NUMAMisaligned
		}
	}
	return NUMAAligned
}

// judgingSteps bounds the search for a container's widths.
const judgingSteps = 20_000

// nodesOf counts a device with several nodes for one that the container is on anyway, if it can.
func (g Grant) nodesOf(c *ledger.Container) topology.Set {
	var devices []topology.Set
	for _, grant := range c.Devices {
		for _, device := range grant.Devices {
			devices = append(devices, device.Nodes)
		}
	}
	devices = slices.DeleteFunc(devices, topology.Set.IsEmpty)
	nodes := g.around.Allocatable().Layout.NodesOf(c.CPUs).Union(c.Mems)
	if nodes.IsEmpty() && len(devices) == 0 {
		return nil
	}
	for _, device := range c.Outside {
		devices = append(devices, device.Nodes)
	}
	slices.SortStableFunc(devices, func(a, b topology.Set) int { return a.Len() - b.Len() })
	for _, own := range devices {
		if planned := own.Intersect(c.Nodes); !planned.IsEmpty() {
			own = planned
		}
		if !own.IsEmpty() && !own.Intersects(nodes) {
			nodes = nodes.Union(topology.NewSet(own.Next(0)))
		}
	}
	return nodes
}

// capacitiesFor returns what each of a container's resources needs of the empty machine.
func (g Grant) capacitiesFor(c *ledger.Container) (all [][]topology.Need) {
	machine := g.around.Allocatable().Machine
	if !c.CPUs.IsEmpty() {
		cpus := topology.Need{Amount: int64(c.CPUs.Len()), PerNode: make([]int64, g.around.Allocatable().Nodes.Max()+1)}
		for _, node := range machine.Nodes {
			cpus.PerNode[node.ID] = int64(node.CPUs.Size())
		}
		all = append(all, []topology.Need{cpus})
	}
	if !c.Mems.IsEmpty() {
		memory := g.around.Allocatable().Layout.NormalMemory()
		for _, amount := range c.Demand.Memory {
			if perNode := g.around.Allocatable().Memory.PerNode(amount.Resource); perNode != nil {
				memory = append(memory, topology.Need{Amount: amount.Quantity, PerNode: perNode})
			}
		}
		all = append(all, memory)
	}
	for _, grant := range c.Devices {
		var count int64
		for _, device := range grant.Devices {
			count += int64(min(device.Nodes.Len(), 1))
		}
		if pool, offered := g.around.Usage().Pool(grant.Resource); offered && count > 0 {
			all = append(all, []topology.Need{devicemanager.New(machine).Capacity(pool.Inventory, count)})
		}
	}
	return all
}

func judgePCIe(c *ledger.Container) PCIeAlignment {
	switch steps, known := pairing.Closeness(c); {
	case !known:
		return ""
	case steps == topology.SameRootPort:
		return SameRootPort
	case steps == topology.SameRootComplex:
		return SameRootComplex
	default:
		return PCIeApart
	}
}
