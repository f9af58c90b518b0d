package placement

import (
	"slices"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// fits returns the pod's plan, or nil. It spends nothing on explaining a refusal.
func (p *Planner) fits(usage state.Usage, request *state.Pod) *state.Pod {
	pod, _ := p.plan(nil, usage, request)
	return pod
}

// FitsOn reports whether one NUMA node can hold the whole pod now.
func (p *Planner) FitsOn(s *state.Snapshot, request *state.Pod, node int) bool {
	if !p.layout.Nodes().Has(node) || missingPlugin(s.Usage(), request) != nil {
		return false
	}
	confined := *request
	confined.Within = nil
	bitset.Add(&confined.Within, node)
	return p.fits(s.Usage(), &confined) != nil
}

// FitsEmpty reports whether the pod would fit somewhere if the machine had no other, and every device were healthy.
func (p *Planner) FitsEmpty(s *state.Snapshot, request *state.Pod) bool {
	anywhere := *request
	anywhere.Within = nil
	usage := state.Usage{Devices: slices.Clone(s.Usage().Devices)}
	for i, pool := range usage.Devices {
		mended := *pool.Inventory
		mended.Healthy = nil
		for at := range pool.Devices {
			bitset.Add(&mended.Healthy, at)
		}
		usage.Devices[i] = state.DevicePool{Inventory: &mended}
	}
	return p.fits(usage, &anywhere) != nil
}

// NodesOf returns the NUMA nodes on which a pod holds anything.
func (p *Planner) NodesOf(pod *state.Pod) topology.Set {
	nodes := p.nodesOf(pod.CPUs())
	for _, a := range pod.Assignments() {
		nodes = nodes.Union(a.Mems)
		for _, grant := range a.Devices {
			for _, device := range grant.Devices {
				nodes = nodes.Union(device.Nodes)
			}
		}
	}
	return nodes
}
