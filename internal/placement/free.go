package placement

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// freeResources is what a container can have. It is a value, so going back on a choice has nothing to undo.
type freeResources struct {
	cpus topology.Set
	// memory is what is in use, by set of nodes.
	memory ledger.MemoryGroups
	// devices are those of the resources that the pod asks for.
	devices []freeDevices
	// held is the part of all this that the pod holds anyway. Only an init container has it.
	held *heldResources
	// reusable takes its place on a stock kubelet.
	reusable *reusableResources
}

type freeDevices struct {
	*ledger.Inventory

	free topology.Set
}

// heldResources are what an init container can take turns on.
type heldResources struct {
	cpus    topology.Set
	memory  []ledger.Block
	devices []freeDevices
	// sets are the nodes on which the pod's other containers are aligned, in ascending order.
	sets []topology.Set
	// next is the index of the first container that has yet to start.
	next int
}

// freeBesideOthers counts all that the pod itself holds as free.
func (a *attempt) freeBesideOthers() freeResources {
	usage := a.others.usage
	free := freeResources{cpus: a.cpu.Allocatable().Minus(usage.CPUs), memory: usage.Memory}
	for _, amount := range a.peak.Devices {
		pool, _ := usage.Pool(amount.Resource)
		if own := a.others.own; own != nil && a.search.Charge(positionCost*countDevices(own)) {
			pool.Held = pool.Held.Minus(pool.Positions(own.Devices(pool.Resource)))
		}
		free.devices = append(free.devices, freeDevices{pool.Inventory, a.usableDevices(pool)})
	}
	return free
}

// usableDevices returns the free devices that are on nodes that the pod may use, or have no topology.
func (s *spec) usableDevices(pool ledger.DevicePool) topology.Set {
	if !s.confined() {
		return pool.Free()
	}
	free := bitset.Clone(pool.Free())
	for _, group := range pool.Groups {
		if !group.Nodes.IsEmpty() && !group.Nodes.Intersects(s.nodes) {
			bitset.RemoveRange(&free, group.From, group.To)
		}
	}
	return free
}

func (f *freeResources) devicesOf(resource v1.ResourceName) freeDevices {
	return devicesOf(f.devices, resource)
}

func devicesOf(all []freeDevices, resource v1.ResourceName) freeDevices {
	return all[slices.IndexFunc(all, func(d freeDevices) bool { return d.Resource == resource })]
}

// usableBy leaves out what a container may not use, and the devices that it or those beside it keep.
func (a *attempt) usableBy(r *request, free freeResources) freeResources {
	free.cpus = free.cpus.Intersect(r.cpus)
	if !a.keeps || len(r.demand.Devices) == 0 || r.part == wholePod {
		return free
	}
	for j := range a.pod.Containers {
		if j == r.part || a.pod.RunTogether(r.part, j) {
			free.devices = a.changeDevices(free.devices, a.containers[j].keep, topology.Set.Minus)
		}
	}
	return free
}

type (
	combineSets    func(a, b topology.Set) topology.Set
	combineAmounts func(a, b ledger.Amounts) ledger.Amounts
)

// changeDevices combines each set of devices with those of an assignment.
func (a *attempt) changeDevices(all []freeDevices, by *ledger.Assignment, combine combineSets) []freeDevices {
	if len(by.Devices) == 0 {
		return all
	}
	all = slices.Clone(all)
	for i, devices := range all {
		grant := by.Grant(devices.Resource)
		if grant != nil && a.search.Charge(positionCost*len(grant.Devices)+len(devices.Devices)/32) {
			all[i].free = combine(devices.free, devices.Positions(grant.Devices))
		}
	}
	return all
}

// after returns what is there for the next container, once this one has its place.
func (a *attempt) after(r *request, free freeResources) freeResources {
	switch {
	case a.asKubelet:
		return a.afterAsKubelet(r, free)
	case r.kind == ledger.Init:
		return a.withHeld(r, free, ledger.Amounts.Max)
	default:
		return a.beside(r, free)
	}
}

// beside returns what is left while a container runs.
func (a *attempt) beside(r *request, free freeResources) freeResources {
	place := &a.planned.Containers[r.part].Assignment
	free.cpus = free.cpus.Minus(place.CPUs)
	if !place.Mems.IsEmpty() {
		free.memory = free.memory.With(a.blocksOf(r)...)
	}
	free.devices = a.changeDevices(free.devices, place, topology.Set.Minus)
	return free
}

// withHeld adds a container's place to what the pod holds anyway.
func (a *attempt) withHeld(r *request, free freeResources, combine combineAmounts) freeResources {
	place := &a.planned.Containers[r.part].Assignment
	held := *free.held
	held.cpus = held.cpus.Union(place.CPUs)
	held.devices = a.changeDevices(held.devices, place, topology.Set.Union)
	for _, block := range a.blocksOf(r) {
		held.memory = changeBlock(held.memory, block.Nodes, block.Amounts, combine)
		// Each of the pod's sets of memory nodes stays one set, even while nothing uses it.
		if free.memory.Find(block.Nodes) < 0 {
			free.memory = free.memory.With(ledger.Block{Nodes: block.Nodes})
		}
	}
	at, known := slices.BinarySearchFunc(held.sets, place.Nodes, topology.Set.Compare)
	if !known && !place.Nodes.IsEmpty() {
		held.sets = slices.Insert(slices.Clone(held.sets), at, place.Nodes)
	}
	free.held = &held
	return free
}

func changeBlock(blocks []ledger.Block, nodes topology.Set, by ledger.Amounts, combine combineAmounts) []ledger.Block {
	blocks = slices.Clone(blocks)
	at := slices.IndexFunc(blocks, func(b ledger.Block) bool { return b.Nodes.Equal(nodes) })
	if at < 0 {
		return append(blocks, ledger.Block{Nodes: nodes, Amounts: by})
	}
	blocks[at].Amounts = combine(blocks[at].Amounts, by)
	return blocks
}

// freeForInit returns what there is for the init container at that step, which runs beside the earlier
// sidecars only. It is given what there was for the container before it.
func (a *attempt) freeForInit(step int, free freeResources) freeResources {
	if free.held == nil {
		free = a.freeBeforeAnyStart(a.order[:step])
	}
	index := a.order[step]
	for j := free.held.next; j < index; j++ {
		if sidecar := &a.containers[j]; sidecar.kind != ledger.Init && a.search.Charge(2*freeCost(&free)) {
			free = a.besideSidecar(sidecar, free)
		}
	}
	held := *free.held
	held.next = index + 1
	free.held = &held
	return free
}

// freeBeforeAnyStart has the places of the sidecars and the app containers as free, and as held.
func (a *attempt) freeBeforeAnyStart(placed []int) freeResources {
	free := a.free
	free.held = &heldResources{}
	for _, devices := range free.devices {
		free.held.devices = append(free.held.devices, freeDevices{Inventory: devices.Inventory})
	}
	for _, i := range placed {
		if a.search.Charge(20 + freeCost(&free)) {
			free = a.withHeld(&a.containers[i], free, ledger.Amounts.Plus)
		}
	}
	return free
}

func (a *attempt) besideSidecar(r *request, free freeResources) freeResources {
	place := &a.planned.Containers[r.part].Assignment
	held := *free.held
	held.cpus = held.cpus.Minus(place.CPUs)
	held.devices = a.changeDevices(held.devices, place, topology.Set.Minus)
	for _, block := range a.blocksOf(r) {
		held.memory = changeBlock(held.memory, block.Nodes, block.Amounts, ledger.Amounts.Minus)
	}
	free.held = &held
	return a.beside(r, free)
}
