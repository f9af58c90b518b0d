package ledger

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/topology"
)

// Allocatable is what the machine and the configuration let the node give out.
type Allocatable struct {
	Machine *topology.Machine
	// Layout is the same machine, indexed.
	Layout *topology.Layout
	// Nodes are all the NUMA nodes, MemoryNodes those that have memory, and Online all the CPUs.
	Nodes, MemoryNodes, Online topology.Set
	// StaticCPUs is set under the static CPU policy. Without it, no container is confined.
	StaticCPUs bool
	// CPUs can be exclusive. SharedPool is the shared pool while none is.
	CPUs, SharedPool topology.Set
	// Withheld are the isolated CPUs that have left the shared pool, since a class names them.
	Withheld topology.Set
	// ClassFormat is the oldest format of a release that knows what the defined classes ask for; see FormatOf.
	ClassFormat int
	// Memory is empty unless the memory policy is Static.
	Memory NodeMemory
}

// NodeMemory lists, for each type of memory, the bytes on each NUMA node.
type NodeMemory []MemoryType

// MemoryType is regular memory, or huge pages of one size.
type MemoryType struct {
	Resource v1.ResourceName
	// Nodes are those that know the type, even if they have none of it.
	Nodes topology.Set
	// By node id: what can be given out, the size (of regular memory, with the huge pages), and what is reserved.
	PerNode, Total, Reserved []int64
}

// PerNode returns the bytes of one type by node id, or nil if the machine has none.
func (m NodeMemory) PerNode(resource v1.ResourceName) []int64 {
	for _, memory := range m {
		if memory.Resource == resource {
			return memory.PerNode
		}
	}
	return nil
}

// Holds reports whether the block's nodes exist, and have that much.
func (m NodeMemory) Holds(block Block) bool {
	for _, amount := range block.Amounts {
		perNode := m.PerNode(amount.Resource)
		if block.Nodes.Max() >= len(perNode) || (topology.Need{PerNode: perNode}).Supply(block.Nodes) < amount.Quantity {
			return false
		}
	}
	return true
}

// Usage is the sum of all pods' holdings. It is derived, and never stored.
type Usage struct {
	CPUs    topology.Set
	Memory  MemoryGroups
	Devices []DevicePool // by resource; every resource that a plugin has offered, and that is not withdrawn
	// Local is what shared-local containers request. Nothing is held for that.
	Local LocalRequests
	// Withdrawn are the dropped resources that no pod holds any more. It is not stored.
	Withdrawn []v1.ResourceName
}

// MemoryGroup is a set of nodes that serves memory as one, and how much of it is held.
type MemoryGroup struct {
	Block
	blocks int
}

// MemoryGroups never overlap: a node serves only one set of nodes at a time. They are sorted by their nodes,
// so that no plan depends on the order in which pods came and went.
type MemoryGroups []MemoryGroup

// Find returns the index of the group of exactly these nodes, or -1.
func (g MemoryGroups) Find(nodes topology.Set) int {
	return slices.IndexFunc(g, func(group MemoryGroup) bool { return group.Nodes.Equal(nodes) })
}

// Free returns what the groups leave of each node's bytes of one type. What a group holds is counted
// against its nodes in order.
func (g MemoryGroups) Free(resource v1.ResourceName, perNode []int64) []int64 {
	free := slices.Clone(perNode)
	for i := range g {
		held := g[i].Amounts.Of(resource)
		for id := range g[i].Nodes.All() {
			if id < len(free) {
				part := min(held, free[id])
				free[id], held = free[id]-part, held-part
			}
		}
	}
	return free
}

// With returns the groups with the blocks added.
func (g MemoryGroups) With(blocks ...Block) MemoryGroups {
	g = slices.Clone(g)
	for _, block := range blocks {
		at, found := slices.BinarySearchFunc(g, block.Nodes, func(group MemoryGroup, nodes topology.Set) int {
			return group.Nodes.Compare(nodes)
		})
		if !found {
			g = slices.Insert(g, at, MemoryGroup{Block: Block{Nodes: block.Nodes}})
		}
		g[at].Amounts = g[at].Amounts.Plus(block.Amounts)
		g[at].blocks++
	}
	return g
}

func (g MemoryGroups) without(block Block) MemoryGroups {
	g = slices.Clone(g)
	at := g.Find(block.Nodes)
	if g[at].blocks--; g[at].blocks == 0 {
		return slices.Delete(g, at, at+1)
	}
	g[at].Amounts = g[at].Amounts.Minus(block.Amounts)
	return g
}

// DevicePool is a resource's inventory, and which of its devices are held.
type DevicePool struct {
	*Inventory
	Held topology.Set
}

// Free returns the devices that can be given out.
func (p DevicePool) Free() topology.Set { return p.Healthy.Minus(p.Held) }

// Pool returns a resource's pool, and whether there is one.
func (u Usage) Pool(resource v1.ResourceName) (DevicePool, bool) {
	if at, found := u.findPool(resource); found {
		return u.Devices[at], true
	}
	return DevicePool{}, false
}

func (u Usage) findPool(resource v1.ResourceName) (int, bool) {
	return slices.BinarySearchFunc(u.Devices, resource, func(p DevicePool, name v1.ResourceName) int {
		return cmp.Compare(p.Resource, name)
	})
}

// With returns the usage with a pod's holdings added, or an error if they clash with what is held.
func (u Usage) With(pod *Pod) (Usage, error) {
	cpus := pod.CPUs()
	if cpus.Intersects(u.CPUs) {
		return Usage{}, fmt.Errorf("CPUs %v of pod %v have another owner", cpus.Intersect(u.CPUs), pod)
	}
	u.CPUs = u.CPUs.Union(cpus)
	u.Local = u.Local.With(pod)
	for _, block := range pod.Memory() {
		for _, group := range u.Memory {
			if group.Nodes.Intersects(block.Nodes) && !group.Nodes.Equal(block.Nodes) {
				return Usage{}, fmt.Errorf("pod %v has memory on nodes %v, which overlap the group %v", pod, block.Nodes, group.Nodes)
			}
		}
		u.Memory = u.Memory.With(block)
	}
	if pod.HasDevices() {
		u.Devices = slices.Clone(u.Devices)
		for i, pool := range u.Devices {
			own := pool.Positions(pod.Devices(pool.Resource))
			if own.Intersects(pool.Held) {
				return Usage{}, fmt.Errorf("a device of %s of pod %v has another owner", pool.Resource, pod)
			}
			u.Devices[i].Held = pool.Held.Union(own)
		}
	}
	return u, nil
}

// Without returns the usage without the holdings of a pod that it includes.
func (u Usage) Without(pod *Pod) Usage {
	u.CPUs = u.CPUs.Minus(pod.CPUs())
	u.Local = u.Local.Without(pod)
	for _, block := range pod.Memory() {
		u.Memory = u.Memory.without(block)
	}
	if pod.HasDevices() {
		u.Devices = slices.Clone(u.Devices)
		for i, pool := range u.Devices {
			u.Devices[i].Held = pool.Held.Minus(pool.Positions(pod.Devices(pool.Resource)))
		}
	}
	return u
}

// Covers returns an error if the pod, which the usage includes, holds what cannot be given out.
func (a Allocatable) Covers(pod *Pod, u Usage) error {
	if cpus := pod.CPUs(); !cpus.Within(a.CPUs) {
		return fmt.Errorf("pod %v holds CPUs %v, which are not allocatable", pod, cpus.Minus(a.CPUs))
	}
	for _, block := range pod.Memory() {
		if !a.Memory.Holds(u.Memory[u.Memory.Find(block.Nodes)].Block) {
			return fmt.Errorf("pod %v holds more memory than nodes %v have left", pod, block.Nodes)
		}
	}
	return nil
}
