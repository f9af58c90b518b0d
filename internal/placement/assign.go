package placement

import (
	"cmp"
	"errors"
	"slices"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// assign takes a seat's devices, CPUs and memory from the chosen nodes, in the kubelet's order, which
// decides the reason for a refusal. A failure is hopeless if no other choice can do better.
func (a *attempt) assign(s *seat, where choice) (assignment state.Assignment, ok, hopeless bool) {
	assignment.Nodes = where.nodes
	for _, request := range s.demand.Devices {
		devices := takeDevices(s, request, where.nodes)
		if int64(len(devices)) < request.Quantity {
			a.refuse(func() *state.Refusal { return a.deviceShortage(s, request) })
			return state.Assignment{}, false, true
		}
		assignment.Devices = append(assignment.Devices, state.DeviceGrant{Resource: request.Resource, Devices: devices})
	}
	if s.demand.CPUs > 0 {
		var err error
		if assignment.CPUs, err = a.takeCPUs(s, where.nodes); err != nil {
			a.refuse(func() *state.Refusal { return a.cpuShortage(s, err) })
			_, anywhere := a.takeCPUs(s, nil)
			return state.Assignment{}, false, anywhere != nil || !errors.Is(err, cpumanager.ErrWholeCores)
		}
	}
	if len(s.demand.Memory) > 0 {
		if assignment.Mems = where.mems; where.mems.IsEmpty() {
			a.refuse(func() *state.Refusal { return a.memoryShortage(s) })
			return state.Assignment{}, false, true
		}
	}
	return assignment, true, false
}

func takeDevices(s *seat, request state.Amount, nodes topology.Set) (devices []state.Device) {
	stock := s.room.stockOf(request.Resource)
	if s.held != nil {
		held := s.held.stockOf(request.Resource).free
		devices = devicemanager.Take(devices, stock.Inventory, held, nodes, request.Quantity)
		stock.free = stock.free.Minus(held)
	}
	devices = devicemanager.Take(devices, stock.Inventory, stock.free, nodes, request.Quantity)
	slices.SortFunc(devices, func(a, b state.Device) int { return cmp.Compare(a.ID, b.ID) })
	return devices
}

func (a *attempt) takeCPUs(s *seat, nodes topology.Set) (topology.Set, error) {
	free := a.cpu.On(nodes, s.room.cpus)
	if a.socketWide {
		free = a.cpu.SocketsOf(free).Intersect(s.room.cpus)
	}
	if s.held == nil {
		return a.cpu.Take(free, s.demand.CPUs)
	}
	return a.cpu.Reuse(free.Intersect(s.held.cpus), free.Minus(s.held.cpus), s.demand.CPUs)
}
