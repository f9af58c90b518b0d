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

// A verdict is how one choice has turned out.
type verdict int

const (
	assigned verdict = iota
	tryElsewhere
	hopeless // no other choice can do better
)

// assign adds to what a part keeps the devices, CPUs and memory that it lacks, from the chosen nodes.
// That is the kubelet's order, which decides the reason for a refusal.
func (a *attempt) assign(r *request, free *freeResources, where choice) (state.Assignment, verdict) {
	assignment := *r.keep
	if a.alignment.Policy != topology.PolicyNone && !where.nodes.IsEmpty() && (!r.complete || !where.stays) {
		assignment.Nodes = where.nodes
	}
	// The NUMA search has counted all that a new set must supply, so there a shortage is the whole machine's.
	shortage := hopeless
	if where.stays && a.keeps {
		shortage = tryElsewhere
	}
	failed := failure{request: r, where: where, free: *free}

	for _, amount := range r.demand.Devices {
		if !a.addDevices(&assignment, amount, free, where.nodes) {
			failed.cause = tooFewDevices
			failed.resource = amount.Resource
			a.fail(failed)
			return state.Assignment{}, shortage
		}
	}
	// A plugin's preference must not take a device from a node that the pod may not use.
	if assignment.Nodes.IsEmpty() && len(r.demand.Devices) > 0 && a.confined() {
		assignment.Nodes = a.nodes
	}

	switch err := a.addCPUs(&assignment, r, free, where.nodes); {
	case errors.Is(err, cpumanager.ErrWholeCores):
		failed.cause = splitCore
		a.fail(failed)
		anywhere := *r.keep
		if a.addCPUs(&anywhere, r, free, nil) != nil {
			return state.Assignment{}, hopeless
		}
		return state.Assignment{}, tryElsewhere
	case err != nil:
		failed.cause = tooFewCPUs
		a.fail(failed)
		return state.Assignment{}, shortage
	}

	if !a.addMemory(&assignment, r, free, where) {
		failed.cause = tooLittleMemory
		a.fail(failed)
		return state.Assignment{}, shortage
	}
	return assignment, assigned
}

// addDevices takes first those that the pod holds anyway.
func (a *attempt) addDevices(to *state.Assignment, amount state.Amount, free *freeResources, nodes topology.Set) bool {
	from := free.devicesOf(amount.Resource)
	if !a.search.Charge(devicesCost(from, amount.Quantity)) || int64(from.free.Len()) < amount.Quantity {
		return false
	}
	var held topology.Set
	if free.held != nil {
		held = devicesOf(free.held.devices, amount.Resource).free
	}
	if a.keeps {
		held = held.Union(from.Positions(a.pod.Devices(amount.Resource)))
	}
	devices := make([]state.Device, 0, amount.Quantity)
	if !held.IsEmpty() {
		devices = devicemanager.Take(devices, from.Inventory, held.Intersect(from.free), nodes, amount.Quantity)
	}
	devices = devicemanager.Take(devices, from.Inventory, from.free.Minus(held), nodes, amount.Quantity)
	if int64(len(devices)) < amount.Quantity {
		return false
	}

	to.Devices = slices.Clone(to.Devices)
	if to.Grant(amount.Resource) == nil {
		to.Devices = append(to.Devices, state.DeviceGrant{Resource: amount.Resource})
		slices.SortFunc(to.Devices, func(a, b state.DeviceGrant) int { return cmp.Compare(a.Resource, b.Resource) })
	}
	grant := to.Grant(amount.Resource)
	if !held.IsEmpty() || len(grant.Devices) > 0 {
		devices = append(devices, grant.Devices...)
		slices.SortFunc(devices, func(a, b state.Device) int { return cmp.Compare(a.ID, b.ID) })
	}
	grant.Devices = devices
	return true
}

// addCPUs takes first from the nodes of those that the part keeps.
func (a *attempt) addCPUs(to *state.Assignment, r *request, free *freeResources, nodes topology.Set) error {
	if r.demand.CPUs == to.CPUs.Len() {
		return nil
	}
	if r.part == wholePod {
		for i := range a.containers {
			to.CPUs = to.CPUs.Union(a.containers[i].keep.CPUs) // their slices must be within it
		}
	}
	missing := r.demand.CPUs - to.CPUs.Len()
	usable := free.cpus.Minus(to.CPUs)
	from := a.cpu.On(nodes, usable)
	if a.socketWide {
		from = a.cpu.SocketsOf(from).Intersect(usable)
	}
	held := a.keptCPUs
	if free.held != nil {
		held = held.Union(free.held.cpus)
	}
	if !a.search.Charge(nodes.Len() * len(usable) / 2) {
		return cpumanager.ErrShortage
	}
	if !to.CPUs.IsEmpty() {
		if more, err := a.takeCPUs(a.cpu.On(a.nodesOf(to.CPUs), from), held, missing); err == nil {
			to.CPUs = to.CPUs.Union(more)
			return nil
		}
	}
	more, err := a.takeCPUs(from, held, missing)
	to.CPUs = to.CPUs.Union(more)
	return err
}

func (a *attempt) takeCPUs(from, held topology.Set, count int) (topology.Set, error) {
	if !a.search.Charge(a.takeCost(from, count)) {
		return nil, cpumanager.ErrShortage
	}
	return a.takeHeldFirst(from, held, count)
}

// takeHeldFirst chooses count of the CPUs, and among them as many as it can that the pod holds anyway.
func (m *managers) takeHeldFirst(from, held topology.Set, count int) (topology.Set, error) {
	switch {
	case count == 0:
		return nil, nil
	case count < 0:
		return nil, cpumanager.ErrShortage
	case !held.Intersects(from):
		return m.cpu.Take(from, count)
	default:
		return m.cpu.Reuse(from.Intersect(held), from.Minus(held), count)
	}
}

// isWholeCores reports whether any of the machine's cores add up to so many CPUs.
func (a *attempt) isWholeCores(count int) bool {
	_, err := a.takeCPUs(a.cpu.Allocatable(), nil, count)
	return err == nil
}

// failedOnOddCount reports whether a container has failed because it asks for no whole number of cores.
func (a *attempt) failedOnOddCount() bool {
	return a.failure.cause == splitCore && !a.isWholeCores(a.failure.request.demand.CPUs)
}

// addMemory never takes a node from memory that is kept, since its pages may be there.
func (a *attempt) addMemory(to *state.Assignment, r *request, free *freeResources, where choice) bool {
	if len(r.demand.Memory) == 0 {
		return true
	}
	if to.Mems.IsEmpty() || !where.stays && a.purpose == resize && to.Mems.Within(where.mems) {
		to.Mems = where.mems
	}
	if to.Mems.IsEmpty() {
		return false
	}
	// A pod that keeps nothing has only choices that the NUMA search has checked.
	return !a.keeps || a.memoryFits(state.Block{Nodes: to.Mems, Amounts: r.demand.Memory}, free.memory)
}

// memoryFits reports whether the block's nodes can serve as one set beside the groups, and have room.
func (m *managers) memoryFits(block state.Block, groups state.MemoryGroups) bool {
	allocatable := m.memory.Allocatable()
	if !m.memory.Mems(block.Nodes).Equal(block.Nodes) || !allocatable.Holds(block) {
		return false
	}
	for _, group := range groups {
		if group.Nodes.Equal(block.Nodes) {
			return allocatable.Holds(state.Block{Nodes: block.Nodes, Amounts: block.Amounts.Plus(group.Amounts)})
		}
		if group.Nodes.Intersects(block.Nodes) {
			return false
		}
	}
	return true
}
