package topology

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/utils/cpuset"
)

// Synthetic describes an even machine, for tests and for asking "what if". A count of zero means one.
//
// Cores are counted through sockets, nodes and caches in order. With C cores in all, core k has the
// CPUs k, k+C, k+2C and so on, as Linux numbers them on x86.
type Synthetic struct {
	Sockets, NodesPerSocket, CachesPerNode, CoresPerCache, ThreadsPerCore int

	MemoryPerNode    int64 // bytes, huge pages included
	HugePagesPerNode []HugePages
	MemoryOnlyNodes  int // further nodes without CPUs, numbered last; zero means none
	Offline          cpuset.CPUSet
}

// NUMA distances, as firmware reports them.
const (
	distanceLocal      = 10
	distanceSocket     = 12
	distanceRemote     = 21
	distanceMemoryOnly = 40
)

// Build returns the machine.
func (s Synthetic) Build() (*Machine, error) {
	cpus := 1
	for _, count := range []*int{&s.Sockets, &s.NodesPerSocket, &s.CachesPerNode, &s.CoresPerCache, &s.ThreadsPerCore} {
		if *count = cmp.Or(*count, 1); *count < 0 {
			return nil, fmt.Errorf("a count of %d is negative", *count)
		}
		if *count > MaxCPUs/cpus {
			return nil, fmt.Errorf("the machine is beyond the limit of %d CPUs", MaxCPUs)
		}
		cpus *= *count
	}
	cpuNodes := s.Sockets * s.NodesPerSocket
	if s.MemoryOnlyNodes < 0 || s.MemoryOnlyNodes > MaxNodes-cpuNodes {
		return nil, fmt.Errorf("%d NUMA nodes with CPUs and %d without is outside the limit of %d nodes", cpuNodes, s.MemoryOnlyNodes, MaxNodes)
	}
	if err := s.validateMemory(); err != nil {
		return nil, err
	}
	for _, cpu := range s.Offline.List() {
		if cpu < 0 || cpu >= cpus {
			return nil, fmt.Errorf("offline CPU %d is not among the machine's %d", cpu, cpus)
		}
	}

	cores := cpus / s.ThreadsPerCore
	coresPerNode := cores / cpuNodes
	m := &Machine{
		CPUs:    s.threadsOf(0, cores, cores),
		Cores:   s.groupsOf(1, cores),
		Caches:  s.groupsOf(s.CoresPerCache, cores),
		Sockets: s.groupsOf(cores/s.Sockets, cores),
		Nodes:   make([]Node, cpuNodes+s.MemoryOnlyNodes),
	}
	for id := range m.Nodes {
		node := Node{ID: id, Memory: s.MemoryPerNode, HugePages: slices.Clone(s.HugePagesPerNode)}
		if id < cpuNodes {
			node.CPUs = s.threadsOf(id*coresPerNode, coresPerNode, cores)
		}
		for other := range m.Nodes {
			node.Distances = append(node.Distances, s.distance(id, other))
		}
		m.Nodes[id] = node
	}
	if err := m.Validate(); err != nil {
		return nil, err
	}
	return m, nil
}

func (s Synthetic) validateMemory() error {
	if s.MemoryPerNode <= 0 {
		return errors.New("the memory per node must be above zero")
	}
	left := s.MemoryPerNode
	for _, pages := range s.HugePagesPerNode {
		if pages.Size <= 0 || pages.Count < 0 || pages.Count > left/pages.Size {
			return fmt.Errorf("%d huge pages of %d bytes do not fit in a node's memory", pages.Count, pages.Size)
		}
		left -= pages.Count * pages.Size
	}
	return nil
}

// threadsOf returns the online CPUs of count cores from first on.
func (s Synthetic) threadsOf(first, count, cores int) cpuset.CPUSet {
	var cpus []int
	for core := first; core < first+count; core++ {
		for thread := range s.ThreadsPerCore {
			if cpu := core + thread*cores; !s.Offline.Contains(cpu) {
				cpus = append(cpus, cpu)
			}
		}
	}
	return cpuset.New(cpus...)
}

func (s Synthetic) groupsOf(size, cores int) []cpuset.CPUSet {
	var groups []cpuset.CPUSet
	for first := 0; first < cores; first += size {
		if group := s.threadsOf(first, size, cores); !group.IsEmpty() {
			groups = append(groups, group)
		}
	}
	return groups
}

func (s Synthetic) distance(from, to int) int {
	switch {
	case from == to:
		return distanceLocal
	case max(from, to) >= s.Sockets*s.NodesPerSocket:
		return distanceMemoryOnly
	case from/s.NodesPerSocket == to/s.NodesPerSocket:
		return distanceSocket
	default:
		return distanceRemote
	}
}
