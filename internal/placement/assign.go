package placement

import (
	"errors"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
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
func (a *attempt) assign(r *request, free *freeResources, where choice) (ledger.Assignment, verdict) {
	assignment := *r.keep
	if a.alignment.Policy != topology.PolicyNone && !where.nodes.IsEmpty() && (!r.complete || !where.stays) {
		assignment.Nodes = where.nodes
	}
	// The NUMA search has counted all that a new set must supply, so there a shortage is the whole machine's.
	shortage := hopeless
	if where.stays && a.keeps {
		shortage = tryElsewhere
	}
	if a.hint != nil && a.hint.hasDevices {
		free = a.withHintedDevices(r.hinted, *free)
	}
	failed := failure{request: r, where: where, free: *free}

	for _, amount := range r.demand.Devices {
		if !a.addDevices(&assignment, amount, free, where) {
			failed.cause = tooFewDevices
			failed.resource = amount.Resource
			a.fail(failed)
			return ledger.Assignment{}, shortage
		}
	}
	if a.mustPair && len(r.demand.Devices) > 0 && !a.pairStrictly(&assignment, r, free, where) {
		failed.cause = devicesApart
		a.fail(failed)
		return ledger.Assignment{}, tryElsewhere
	}
	// A plugin's preference must not take a device from a node that the pod may not use.
	if assignment.Nodes.IsEmpty() && len(r.demand.Devices) > 0 && a.confined() {
		assignment.Nodes = a.nodes
	}

	switch err := a.addCPUs(&assignment, r, free, where); {
	case errors.Is(err, cpumanager.ErrWholeCores):
		failed.cause = splitCore
		a.fail(failed)
		anywhere := *r.keep
		if a.addCPUs(&anywhere, r, free, choice{}) != nil {
			return ledger.Assignment{}, hopeless
		}
		return ledger.Assignment{}, tryElsewhere
	case err != nil:
		failed.cause = tooFewCPUs
		a.fail(failed)
		return ledger.Assignment{}, shortage
	}

	if !a.addMemory(&assignment, r, free, where) {
		failed.cause = tooLittleMemory
		a.fail(failed)
		return ledger.Assignment{}, shortage
	}
	return assignment, assigned
}

// A cpuPick is what there is to choose CPUs from.
type cpuPick struct {
	from topology.Set
	// held are CPUs that the pod holds anyway, and have those that the part keeps.
	held, have topology.Set
	// weights, if set, split the CPUs over the nodes in that proportion.
	weights []int
}

// addCPUs takes first from the nodes of those that the part keeps, and then from the nodes of its memory.
func (a *attempt) addCPUs(to *ledger.Assignment, r *request, free *freeResources, where choice) error {
	if r.demand.CPUs == to.CPUs.Len() {
		return nil
	}
	if a.lacksWholeCores(r, free) {
		return cpumanager.ErrWholeCores
	}
	if r.hinted != nil {
		return a.addHintedCPUs(to, r, free, where)
	}
	if r.part == wholePod {
		for i := range a.containers {
			to.CPUs = to.CPUs.Union(a.containers[i].keep.CPUs) // their slices must be within it
		}
	}
	missing := r.demand.CPUs - to.CPUs.Len()
	usable := free.cpus.Minus(to.CPUs)
	pick := cpuPick{from: a.cpu.On(where.nodes, usable), held: a.keptCPUs, have: to.CPUs}
	pick.weights = a.weightsOf(to, r, free, where)
	if a.socketWide {
		pick.from = a.cpu.SocketsOf(pick.from).Intersect(usable)
	}
	if free.held != nil {
		pick.held = pick.held.Union(free.held.cpus)
	}
	if !a.search.Charge(where.nodes.Len() * len(usable) / 2) {
		return cpumanager.ErrShortage
	}
	for _, nodes := range [...]topology.Set{a.layout.NodesOf(to.CPUs), a.memoryToFollow(to, free, where)} {
		if nodes.IsEmpty() || pick.weights != nil {
			continue
		}
		beside := pick
		beside.from = a.cpu.On(nodes, pick.from)
		if more, err := a.takeCPUs(beside, missing); err == nil {
			to.CPUs = to.CPUs.Union(more)
			return nil
		}
	}
	more, err := a.takeCPUs(pick, missing)
	isAligned := !where.nodes.IsEmpty() && where.reach.IsEmpty() && pick.weights == nil
	if err == nil && isAligned && a.cpu.AlignsBySocket() && a.cpu.Shapes() && !a.hasInits() && !a.packs {
		// The whole socket counts as aligned, and may suit the other option better than the chosen nodes do.
		pick.from = a.cpu.SocketsOf(more).Intersect(usable)
		if wider, err := a.takeCPUs(pick, missing); err == nil && a.cpu.Better(wider, more) {
			more = wider
		}
	}
	to.CPUs = to.CPUs.Union(more)
	return err
}

func (a *attempt) takeCPUs(pick cpuPick, count int) (topology.Set, error) {
	if !a.search.Charge(a.takeCost(pick.from, count) + len(pick.weights)*(len(pick.weights)+len(pick.from))) {
		return nil, cpumanager.ErrShortage
	}
	return a.takeHeldFirst(pick, count)
}

// takeHeldFirst chooses count of the CPUs, and among them as many as it can that the pod holds anyway.
func (m *managers) takeHeldFirst(pick cpuPick, count int) (topology.Set, error) {
	cpu := m.cpu
	if pick.weights != nil {
		cpu = cpu.InProportion(pick.weights)
	}
	switch {
	case count == 0:
		return nil, nil
	case count < 0:
		return nil, cpumanager.ErrShortage
	case !pick.held.Intersects(pick.from):
		return cpu.Add(pick.have, pick.from, count)
	default:
		return cpu.Reuse(pick.from.Intersect(pick.held), pick.from.Minus(pick.held), count)
	}
}

// isWholeCores reports whether any of the machine's cores add up to so many CPUs.
func (a *attempt) isWholeCores(count int) bool {
	_, err := a.takeCPUs(cpuPick{from: a.cpu.Allocatable()}, count)
	return err == nil
}

// failedOnOddCount reports whether a container has failed because it asks for no whole number of cores.
func (a *attempt) failedOnOddCount() bool {
	return a.failure.cause == splitCore && !a.isWholeCores(a.failure.request.demand.CPUs)
}
