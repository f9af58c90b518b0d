package topology

import (
	"math"

	"github.com/berth/berth/internal/bitset"
)

// Layout is a machine, indexed for planning. It is immutable.
type Layout struct {
	nodes     Set
	single    []Set     // by node id: the set of that node alone
	socket    []int     // by node id; a node without CPUs counts as a socket of its own
	distances [][]int64 // by node id, twice
	// The least distance between two nodes, and from a node to itself.
	nearest, leastLocal int64

	cpus    []Set // by node id
	cpuless Set
	kinds   map[CPUKind]Set
	// normal is nil if no node is MovableOnly.
	normal *Need

	buses     map[string]PCIDevice // one device of each
	rootNodes map[PCIPath]int
}

// NewLayout indexes a valid machine.
func NewLayout(m *Machine) *Layout {
	nodes := m.NodeIDs()
	size := nodes.Max() + 1
	l := &Layout{nodes: nodes, single: make([]Set, size), socket: make([]int, size), distances: make([][]int64, size)}
	l.nearest, l.leastLocal = math.MaxInt32, math.MaxInt32
	socketOf := make([]int, MaxCPUs)
	for socket, cpus := range m.Sockets {
		for _, cpu := range cpus.UnsortedList() {
			socketOf[cpu] = socket
		}
	}
	for _, node := range m.Nodes {
		l.single[node.ID] = NewSet(node.ID)
		l.socket[node.ID] = len(m.Sockets) + node.ID
		if !node.CPUs.IsEmpty() {
			l.socket[node.ID] = socketOf[node.CPUs.List()[0]]
		}
		l.distances[node.ID] = make([]int64, size)
		for i, other := range m.Nodes {
			distance := int64(distanceRemote)
			if node.Distances != nil {
				distance = int64(node.Distances[i])
			} else if other.ID == node.ID {
				distance = distanceLocal
			}
			l.distances[node.ID][other.ID] = distance
			if other.ID == node.ID {
				l.leastLocal = min(l.leastLocal, distance)
			} else {
				l.nearest = min(l.nearest, distance)
			}
		}
	}
	l.indexCPUs(m)
	l.indexNormalMemory(m)
	l.indexPCI(m)
	return l
}

func (l *Layout) indexCPUs(m *Machine) {
	l.cpus = make([]Set, len(l.single))
	for _, node := range m.Nodes {
		l.cpus[node.ID] = SetOf(node.CPUs)
		if node.CPUs.IsEmpty() {
			bitset.Add(&l.cpuless, node.ID)
		}
	}
	l.kinds = map[CPUKind]Set{}
	for _, kind := range CPUKinds() {
		l.kinds[kind] = m.CPUsOf(kind)
	}
}

func (l *Layout) indexNormalMemory(m *Machine) {
	need := &Need{Amount: 1, PerNode: make([]int64, len(l.single))}
	for _, node := range m.Nodes {
		if node.MovableOnly {
			l.normal = need
		} else if node.Memory > 0 {
			need.PerNode[node.ID] = 1
		}
	}
}

// Nodes returns the ids of all NUMA nodes.
func (l *Layout) Nodes() Set { return l.nodes }

// NodesWithoutCPUs returns the nodes that have only memory or devices.
func (l *Layout) NodesWithoutCPUs() Set { return l.cpuless }

// LocalTo returns the nodes that a device is local to, given those that it names and its path, which may be empty.
// A device that names only nodes without CPUs, such as its own memory, is also local to the nearest nodes with CPUs.
// Among nodes that are equally near, that of its PCI slot wins.
func (l *Layout) LocalTo(named Set, path PCIPath) Set {
	own := named.Intersect(l.nodes)
	if own.IsEmpty() || !own.Within(l.cpuless) {
		return named
	}
	var nearest Set
	least := int64(math.MaxInt64)
	for id := range l.nodes.Minus(l.cpuless).All() {
		distance := l.Distance(l.single[id], own)
		if distance < least {
			least = distance
			nearest = nil
		}
		if distance == least {
			bitset.Add(&nearest, id)
		}
	}
	if slot := l.LocatePCI(path).Node; nearest.Has(slot) {
		nearest = l.single[slot]
	}
	return named.Union(nearest)
}

// WithoutOwnMemory returns those of a device's nodes that have CPUs, or all of them if none has.
func (l *Layout) WithoutOwnMemory(nodes Set) Set {
	if nodes.Within(l.cpuless) {
		return nodes
	}
	return nodes.Minus(l.cpuless)
}

// NodesOf returns the nodes that have any of the CPUs.
func (l *Layout) NodesOf(cpus Set) (nodes Set) {
	for id, own := range l.cpus {
		if own.Intersects(cpus) {
			nodes = nodes.Union(l.single[id])
		}
	}
	return nodes
}

// CPUsOn returns the CPUs of the nodes.
func (l *Layout) CPUsOn(nodes Set) (cpus Set) {
	for id := range nodes.Intersect(l.nodes).All() {
		cpus = cpus.Union(l.cpus[id])
	}
	return cpus
}

// CPUsOf is [Machine.CPUsOf].
func (l *Layout) CPUsOf(kind CPUKind) Set { return l.kinds[kind] }

// NormalMemory returns what a set of memory nodes must meet besides its amounts: one of them has normal
// memory. That is nothing on a machine where all memory is normal.
func (l *Layout) NormalMemory() []Need {
	if l.normal == nil {
		return nil
	}
	return []Need{*l.normal}
}

// Distance returns the sum of the distances from each node of one set to each node of another.
func (l *Layout) Distance(from, to Set) (sum int64) {
	ids := to.List()
	for a := range from.All() {
		for _, b := range ids {
			sum += l.distances[a][b]
		}
	}
	return sum
}

// SocketsOf returns how many sockets the nodes are in.
func (l *Layout) SocketsOf(nodes Set) int {
	var sockets Set
	for id := range nodes.All() {
		bitset.Add(&sockets, l.socket[id])
	}
	return sockets.Len()
}
