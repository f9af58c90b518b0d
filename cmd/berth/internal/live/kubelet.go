package live

import (
	"cmp"
	"maps"
	"slices"

	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/apiskew"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/messages"
	"github.com/berth/berth/topology"
)

// accounts are a kubelet's NUMA nodes, by id.
type accounts map[int64]*berthv1.NUMANode

func (a accounts) node(id int64) *berthv1.NUMANode {
	a[id] = cmp.Or(a[id], &berthv1.NUMANode{Id: id})
	return a[id]
}

// fromKubelet works out what is free. If the machine is not the kubelet's, all CPUs go on no node.
func fromKubelet(machine *topology.Machine, allocatable *api.AllocatableResourcesResponse, pods []*api.PodResources) *berthv1.State {
	out := &berthv1.State{Capacity: &berthv1.Capacity{}}
	nodes := accounts{}
	cpus := render.SetOfIDs(allocatable.GetCpuIds())
	if machine == nil || !cpus.IsSubsetOf(machine.CPUs) {
		machine = &topology.Machine{CPUs: cpus, Nodes: []topology.Node{{ID: ledger.NoNode, CPUs: cpus}}}
	}
	out.Machine = messages.Machine(machine)
	nodes.offer(allocatable)

	var held cpuset.CPUSet
	for _, pod := range render.SortedByName(pods) {
		own := nodes.charge(pod)
		held = held.Union(own)
		out.Pods = append(out.Pods, &berthv1.Pod{Uid: pod.GetNamespace() + "/" + pod.GetName(), Resources: pod, Listed: true, Cpus: own.String()})
	}
	for _, node := range machine.Nodes {
		n, own := nodes.node(int64(node.ID)), node.CPUs.Intersection(cpus)
		n.Cpus, n.AllocatableCpus, n.FreeCpus = node.CPUs.String(), own.String(), own.Difference(held).String()
	}
	out.Capacity.SharedCpus = machine.CPUs.Difference(held).String()
	out.Capacity.Nodes = slices.SortedFunc(maps.Values(nodes), func(a, b *berthv1.NUMANode) int { return cmp.Compare(uint64(a.GetId()), uint64(b.GetId())) })
	return out
}

func (a accounts) offer(allocatable *api.AllocatableResourcesResponse) {
	add := func(amount *berthv1.Amount, count int64) {
		amount.Allocatable, amount.Free = amount.GetAllocatable()+count, amount.GetFree()+count
	}
	for _, block := range allocatable.GetMemory() {
		if block.GetSize() > 0 {
			node := a.node(render.NodesOf(block.GetTopology())[0])
			add(messages.AmountOf(&node.Memory, block.GetMemoryType()), int64(block.GetSize()))
		}
	}
	for _, entry := range allocatable.GetDevices() {
		for _, id := range render.NodesOf(entry.GetTopology()) {
			add(messages.AmountOf(&a.node(id).Devices, entry.GetResourceName()), int64(len(entry.GetDeviceIds())))
		}
	}
}

// charge takes a pod's memory and devices off its nodes, and returns its CPUs.
func (a accounts) charge(pod *api.PodResources) cpuset.CPUSet {
	cpus := render.SetOfIDs(apiskew.PodLevel(pod).GetCpuIds())
	for _, c := range pod.GetContainers() {
		cpus = cpus.Union(render.SetOfIDs(c.GetCpuIds()))
		for _, entry := range c.GetDevices() {
			for _, id := range render.NodesOf(entry.GetTopology()) {
				amount := messages.AmountOf(&a.node(id).Devices, entry.GetResourceName())
				amount.Free = max(amount.GetFree()-int64(len(entry.GetDeviceIds())), 0)
			}
		}
	}
	for _, block := range render.MemoryOf(pod) {
		left := int64(block.GetSize())
		for _, id := range render.NodesOf(block.GetTopology()) {
			amount := messages.AmountOf(&a.node(id).Memory, block.GetMemoryType())
			part := min(left, amount.GetFree())
			amount.Free, left = amount.GetFree()-part, left-part
		}
	}
	return cpus
}
