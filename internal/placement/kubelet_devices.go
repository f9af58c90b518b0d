package placement

// Beside the agent, the kubelet gives out the devices, by its own topology policy and without knowing which CPUs are
// free. The agent then follows them. A view with Config.KubeletDevices has those devices, and foresees both steps.

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// foreseesKubelet reports whether the view's devices are the kubelet's.
func (p *Planner) foreseesKubelet() bool { return p.config.KubeletDevices.Policy != "" }

// admitAfterKubelet is admitAfresh for such a view.
func (s *solver) admitAfterKubelet(v View, request *ledger.Pod) (*ledger.Pod, error) {
	chosen := s.foreseeDevices(v, request)
	if !chosen.placed {
		return nil, chosen.refusal()
	}
	following := request.Clone()
	for i := range following.Containers {
		following.Containers[i].Devices = chosen.planned.Containers[i].Devices
	}
	planned, err := s.admitOwn(v, v.planner.asTheAgentSeesIt(following))
	if err != nil {
		return nil, err
	}
	for i := range planned.Containers {
		c := &planned.Containers[i]
		c.Outside = request.Containers[i].Outside
		c.Demand = request.Containers[i].Demand
		c.Devices = following.Containers[i].Devices
	}
	return planned, nil
}

// foreseeDevices plans a pod as a kubelet does that pins nothing. If the view has the pod, the kubelet has admitted it
// already, and it gets those devices again.
func (s *solver) foreseeDevices(v View, request *ledger.Pod) *attempt {
	policy := *v.planner.own
	policy.Alignment = v.planner.config.KubeletDevices
	policy.PinsCPUs = false
	policy.PinsMemory = false
	policy.admission = kubeletProcedure{}

	others := v.othersThan(request)
	if others.own != nil && others.own.HasDevices() {
		others.usage.Devices = slices.Clone(others.usage.Devices)
		for i := range others.usage.Devices {
			others.usage.Devices[i].Held = others.usage.Devices[i].Healthy
		}
	}
	pod := request.Clone()
	for i := range pod.Containers {
		pod.Containers[i].Outside = nil
	}
	g := admissionOf(pod)
	g.policy = &policy
	return s.solveGoal(g, others)
}

// asTheAgentSeesIt turns a pod's devices into outside ones. The kubelet does not show those of a plain init container.
func (p *Planner) asTheAgentSeesIt(pod *ledger.Pod) *ledger.Pod {
	pod = pod.Clone()
	for i := range pod.Containers {
		c := &pod.Containers[i]
		c.Outside = slices.Clip(c.Outside)
		for _, grant := range c.Devices {
			for _, device := range grant.Devices {
				if nodes := p.layout.LocalTo(device.Nodes, ""); c.Kind != ledger.Init && !nodes.IsEmpty() {
					c.Outside = append(c.Outside, ledger.OutsideDevice{Name: string(grant.Resource), Nodes: nodes})
				}
			}
		}
		c.Devices = nil
		c.Demand.Devices = nil
	}
	return pod
}

// KubeletGivesSameNodes reports whether on this view too, the kubelet would give each container of a planned pod its
// devices on the same NUMA nodes. That is true of a view that does not have the kubelet's devices.
func (v View) KubeletGivesSameNodes(planned *ledger.Pod) bool {
	if !v.planner.foreseesKubelet() || !planned.HasDevices() {
		return true
	}
	request := planned.Stripped(func(a *ledger.Assignment) { *a = ledger.Assignment{} })
	chosen := v.newSolver().foreseeDevices(v, request)
	nodesOf := func(c ledger.Container) topology.Set {
		return (&ledger.Container{Assignment: c.Assignment}).DeviceNodes()
	}
	sameNodes := func(a, b ledger.Container) bool { return nodesOf(a).Equal(nodesOf(b)) }
	return chosen.placed && slices.EqualFunc(chosen.planned.Containers, planned.Containers, sameNodes)
}
