package observer

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// inferPolicies returns what a kubelet's socket shows of its configuration: which policies are static, and how much
// memory is reserved. The socket does not show the topology policy, or any option.
func inferPolicies(machine *topology.Machine, allocatable *api.AllocatableResourcesResponse) planner.Config {
	config := planner.Config{Machine: machine}
	if len(allocatable.GetCpuIds()) > 0 {
		config.CPU.Policy = cpumanager.PolicyStatic
	}
	if len(allocatable.GetMemory()) == 0 {
		return config
	}
	config.Memory.Policy = memorymanager.PolicyStatic
	for _, node := range machine.Nodes {
		reserved := memoryOf(node)
		for _, block := range allocatable.GetMemory() {
			if kubelet.NodesOf(block.GetTopology()).Has(node.ID) {
				reserved[v1.ResourceName(block.GetMemoryType())] -= int64(block.GetSize())
			}
		}
		limits := v1.ResourceList{}
		for name, bytes := range reserved {
			if bytes > 0 {
				limits[name] = *resource.NewQuantity(bytes, resource.BinarySI)
			}
		}
		config.Memory.Reserved = append(config.Memory.Reserved, memorymanager.Reservation{Node: node.ID, Limits: limits})
	}
	return config
}

// memoryOf returns a NUMA node's bytes of regular memory, and of each size of huge pages.
func memoryOf(node topology.Node) map[v1.ResourceName]int64 {
	bytes := map[v1.ResourceName]int64{v1.ResourceMemory: node.Memory}
	for _, pages := range node.HugePages {
		bytes[pages.Resource()] = pages.Size * pages.Count
		bytes[v1.ResourceMemory] -= pages.Size * pages.Count
	}
	return bytes
}
