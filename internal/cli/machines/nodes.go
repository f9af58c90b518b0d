package machines

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth/topology"
)

// maxPageSizes is as many as a view may have.
const maxPageSizes = 16

// nodeFields say how one NUMA node differs from the others.
type nodeFields struct {
	ID        *int       `json:"id"`
	Cores     count      `json:"cores"`
	Memory    size       `json:"memory"`
	HugePages pageCounts `json:"hugepages"`
}

// pageCounts are by the size of the pages, such as 2Mi.
type pageCounts map[string]uint32

func (p pageCounts) list() (pages []topology.HugePages, _ error) {
	if len(p) > maxPageSizes {
		return nil, fmt.Errorf("beyond the limit of %d sizes", maxPageSizes)
	}
	for name, count := range p {
		var pageSize size
		if err := pageSize.UnmarshalJSON([]byte(name)); err != nil {
			return nil, err
		}
		pages = append(pages, topology.HugePages{Size: int64(pageSize), Count: int64(count)})
	}
	slices.SortFunc(pages, func(a, b topology.HugePages) int { return cmp.Compare(a.Size, b.Size) })
	return pages, nil
}

// eachNode calls change with each entry of nodes, and the NUMA node that it names.
func (f machineFields) eachNode(machine *topology.Machine, change func(nodeFields, *topology.Node) error) error {
	seen := map[int]bool{}
	for i, fields := range f.Nodes {
		at := slices.IndexFunc(machine.Nodes, func(node topology.Node) bool { return fields.ID != nil && node.ID == *fields.ID })
		if at < 0 || seen[at] {
			return fmt.Errorf("nodes[%d].id: must be one of the machine's NUMA nodes %v, and come once", i, machine.NodeIDs())
		}
		seen[at] = true
		if err := change(fields, &machine.Nodes[at]); err != nil {
			return fmt.Errorf("nodes[%d].%w", i, err)
		}
	}
	return nil
}

// withFewerCores builds a machine in which the last cores of some NUMA nodes are offline.
func (f machineFields) withFewerCores(shape topology.Synthetic) (*topology.Machine, error) {
	whole, err := shape.Build()
	if err != nil || f.Nodes == nil {
		return whole, err
	}
	err = f.eachNode(whole, func(fields nodeFields, node *topology.Node) error {
		isElsewhere := func(core cpuset.CPUSet) bool { return !core.IsSubsetOf(node.CPUs) }
		cores := slices.DeleteFunc(slices.Clone(whole.Cores), isElsewhere)
		kept := cmp.Or(int(fields.Cores), len(cores))
		if kept > len(cores) {
			return fmt.Errorf("cores: %d is more than the %d that the machine's shape gives a node", kept, len(cores))
		}
		shape.Offline = shape.Offline.Union(cores[kept:]...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return shape.Build()
}

func (f machineFields) changeMemory(machine *topology.Machine) error {
	for i := range machine.Nodes {
		if err := setMemory(&machine.Nodes[i], f.MemoryPerNode, f.HugePagesPerNode); err != nil {
			return fmt.Errorf("hugepagesPerNode: %w", err)
		}
	}
	if f.MemoryPerNode > 0 {
		machine.MissingMeminfo = ""
	}
	return f.eachNode(machine, func(fields nodeFields, node *topology.Node) error {
		if err := setMemory(node, fields.Memory, fields.HugePages); err != nil {
			return fmt.Errorf("hugepages: %w", err)
		}
		return nil
	})
}

// setMemory leaves what is not given as it is.
func setMemory(node *topology.Node, memory size, pages pageCounts) (err error) {
	if memory == 0 && pages == nil {
		return nil
	}
	node.Memory = cmp.Or(int64(memory), node.Memory)
	if pages != nil {
		if node.HugePages, err = pages.list(); err != nil {
			return err
		}
	}
	left := node.Memory
	for _, huge := range node.HugePages {
		if huge.Count > left/huge.Size {
			return fmt.Errorf("NUMA node %d has more huge pages than memory", node.ID)
		}
		left -= huge.Count * huge.Size
	}
	return nil
}
