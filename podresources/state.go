package podresources

import (
	"slices"

	"k8s.io/utils/cpuset"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

var phases = map[state.Phase]berthv1.Phase{
	state.Admitting: berthv1.Phase_PHASE_ADMITTING, state.Admitted: berthv1.Phase_PHASE_ADMITTED,
	state.Active: berthv1.Phase_PHASE_ACTIVE, state.Terminating: berthv1.Phase_PHASE_TERMINATING,
}

// DescribeState returns the reply to GetState.
func DescribeState(s *state.Snapshot) *berthv1.State { return newView(s, nil).state() }

func (v *view) describeState() *berthv1.State {
	out := &berthv1.State{Revision: v.snapshot.Revision(), Machine: v.machine(), Capacity: describeCapacity(v.snapshot)}
	for _, e := range v.all {
		out.Pods = append(out.Pods, e.described)
	}
	return out
}

// DescribeMachine returns a State's machine.
func DescribeMachine(m *topology.Machine) *berthv1.Machine {
	if m == nil {
		return &berthv1.Machine{}
	}
	lists := func(groups []cpuset.CPUSet) (out []string) {
		for _, group := range groups {
			out = append(out, group.String())
		}
		return out
	}
	return &berthv1.Machine{Cores: lists(m.Cores), L3Groups: lists(m.Caches), Sockets: lists(m.Sockets)}
}

func describeCapacity(s *state.Snapshot) *berthv1.Capacity {
	allocatable, usage := s.Allocatable(), s.Usage()
	out := &berthv1.Capacity{SharedCpus: s.SharedCPUs().String()}
	byID := map[int]*berthv1.NUMANode{state.NoNode: {Id: state.NoNode}}
	if allocatable.Machine != nil {
		for _, node := range allocatable.Machine.Nodes {
			own := bitset.FromCPUSet(node.CPUs)
			cpus := own.Intersect(allocatable.CPUs)
			byID[node.ID] = &berthv1.NUMANode{Id: int64(node.ID), Cpus: own.String(), AllocatableCpus: cpus.String(), FreeCpus: cpus.Minus(usage.CPUs).String()}
			out.Nodes = append(out.Nodes, byID[node.ID])
		}
	}
	for _, memory := range allocatable.Memory {
		for id, free := range usage.Memory.Free(memory.Resource, memory.PerNode) {
			if node := byID[id]; node != nil && memory.PerNode[id] > 0 {
				node.Memory = append(node.Memory, &berthv1.Amount{ResourceName: string(memory.Resource), Allocatable: memory.PerNode[id], Free: free})
			}
		}
	}
	for _, pool := range usage.Devices {
		countDevices(pool, byID)
	}
	if len(byID[state.NoNode].GetDevices()) > 0 {
		out.Nodes = append(out.Nodes, byID[state.NoNode])
	}
	return out
}

func countDevices(pool state.DevicePool, byID map[int]*berthv1.NUMANode) {
	free := pool.Free()
	for _, class := range pool.Classes {
		ids := class.Nodes.List()
		if len(ids) == 0 {
			ids = []int{state.NoNode}
		}
		for _, id := range ids {
			node := byID[id]
			if node == nil {
				continue
			}
			at := slices.IndexFunc(node.GetDevices(), func(a *berthv1.Amount) bool { return a.GetResourceName() == string(pool.Resource) })
			if at < 0 {
				at, node.Devices = len(node.GetDevices()), append(node.Devices, &berthv1.Amount{ResourceName: string(pool.Resource)})
			}
			node.Devices[at].Allocatable += int64(bitset.CountRange(pool.Healthy, class.From, class.To))
			node.Devices[at].Free += int64(bitset.CountRange(free, class.From, class.To))
		}
	}
}
