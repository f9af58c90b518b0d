package placement

// Under fewest-numa-nodes, a part's CPUs lie on its nodes in the proportion in which its devices do.

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// weights returns nil unless the CPUs that the part lacks are to be spread: evenly, or as its devices are.
func (s *assigner) weights() []int {
	r, nodes := s.request, s.where.nodes
	if !s.where.spread && !s.takesFewestNodes() || nodes.Len() < 2 {
		return nil
	}
	if s.where.spread {
		weights := make([]int, s.layout.Nodes().Max()+1)
		for id := range nodes.All() {
			weights[id] = 1
		}
		return weights
	}
	if r.part != wholePod {
		own := ledger.Container{Outside: s.pod.Containers[r.part].Outside, Assignment: s.to}
		return s.shortOf(s.devicesByNode(nodes, own), r.demand.CPUs, s.to.CPUs)
	}
	// The pod's own CPUs come before its containers' devices, so this is what those are likely to be.
	likely := assigner{attempt: s.attempt, free: s.free, where: s.where}
	for _, amount := range s.peak.Devices {
		likely.addDevices(amount)
	}
	containers := append(slices.Clip(s.pod.Containers), ledger.Container{Assignment: likely.to})
	return s.shortOf(s.devicesByNode(nodes, containers...), r.demand.CPUs, s.to.CPUs)
}

// devicesByNode counts the containers' devices on each of the nodes.
func (m *managers) devicesByNode(nodes topology.Set, containers ...ledger.Container) []int {
	counts := make([]int, m.layout.Nodes().Max()+1)
	add := func(own topology.Set) {
		for id := range own.Intersect(nodes).Intersect(m.layout.Nodes()).All() {
			counts[id]++
		}
	}
	for i := range containers {
		for _, device := range containers[i].Outside {
			add(device.Nodes)
		}
		for _, grant := range containers[i].Devices {
			for _, device := range grant.Devices {
				add(device.Nodes)
			}
		}
	}
	return counts
}

// shortOf weighs each node by how far the CPUs that a part has fall short of that node's share of the total.
// It returns nil if there are no devices.
func (m *managers) shortOf(devices []int, total int, have topology.Set) []int {
	sum := 0
	for _, count := range devices {
		sum += count
	}
	if sum == 0 {
		return nil
	}
	weights := make([]int, len(devices))
	for id, count := range devices {
		weights[id] = count * total
	}
	for id, count := range m.cpu.Need(0, have).PerNode {
		weights[id] = max(weights[id]-int(count)*sum, 0)
	}
	return weights
}

// weightsToKeep is for a part that shrinks to count CPUs, among them those that it is sure to have.
func (p *Policy) weightsToKeep(pod *ledger.Pod, part part, count int, have topology.Set) []int {
	_, held := part.of(pod)
	if !p.takesFewestNodes() || held.Nodes.Len() < 2 {
		return nil
	}
	containers := pod.Containers
	if part != wholePod {
		containers = containers[part : part+1]
	}
	return p.shortOf(p.devicesByNode(held.Nodes, containers...), count, have)
}

// followDevices is for a new pod whose devices may have been exchanged for those of another node. It returns the
// pod with its CPUs chosen again, or else the pod itself.
func (s *solver) followDevices(pod *ledger.Pod, others neighbours) *ledger.Pod {
	if !FollowsWidestResource(pod) || pod.CPUs().IsEmpty() {
		return pod
	}
	isWide := func(c ledger.Container) bool { return c.Nodes.Len() > 1 && len(c.Devices) > 0 }
	if !slices.ContainsFunc(pod.Containers, isWide) {
		return pod
	}
	g := goal{
		purpose: addition,
		pod:     pod.Stripped((*ledger.Assignment).DropCPUs),
		wants:   func(part) wanted { return wantCPUs },
	}
	result := s.solve(g, others)
	sameNodes := func(a, b *ledger.Assignment) bool { return a.Nodes.Equal(b.Nodes) }
	if !result.placed || !slices.EqualFunc(result.planned.Assignments(), pod.Assignments(), sameNodes) {
		return pod
	}
	if result.planned.CPUs().Len() > pod.CPUs().Len() {
		return pod
	}
	return result.planned
}
