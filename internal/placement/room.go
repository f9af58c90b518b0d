package placement

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// room is what is free. It is a value, so going back on a choice has nothing to undo.
type room struct {
	cpus    topology.Set
	memory  state.MemoryGroups
	devices []stock // of the resources that the pod asks for
}

type stock struct {
	*state.Inventory
	free topology.Set
}

func (p *Planner) roomIn(usage state.Usage, devices state.Amounts) room {
	r := room{cpus: p.cpu.Allocatable().Minus(usage.CPUs), memory: usage.Memory}
	for _, request := range devices {
		pool, _ := usage.Pool(request.Resource)
		r.devices = append(r.devices, stock{pool.Inventory, pool.Free()})
	}
	return r
}

func (r room) stockOf(resource v1.ResourceName) stock {
	return r.devices[slices.IndexFunc(r.devices, func(s stock) bool { return s.Resource == resource })]
}

// after returns what is left beside a container.
func (r room) after(c *state.Container) room {
	r.cpus = r.cpus.Minus(c.CPUs)
	if !c.Mems.IsEmpty() {
		r.memory = r.memory.With(state.Block{Nodes: c.Mems, Amounts: c.Demand.Memory})
	}
	if len(c.Devices) > 0 {
		r.devices = slices.Clone(r.devices)
		for i, s := range r.devices {
			if grant := c.Grant(s.Resource); grant != nil {
				r.devices[i].free = s.free.Minus(s.Positions(grant.Devices))
			}
		}
	}
	return r
}

// A seat is a demand, and what is there to meet it.
type seat struct {
	index   int
	name    string // the container's; empty for a whole pod
	demand  state.Demand
	anchors []anchor
	room    room
	// held is the part of the room that the pod holds anyway. Only an init container has any.
	held *holdings
}

type holdings struct {
	room   // without memory
	blocks []state.Block
	// sets are the nodes on which the pod's other containers are aligned.
	sets []topology.Set
}

// distinct sorts the sets, and drops repeats.
func distinct(sets []topology.Set) []topology.Set {
	slices.SortFunc(sets, topology.Set.Compare)
	return slices.CompactFunc(sets, topology.Set.Equal)
}

// shareWithPod seats an init container. It runs beside earlier sidecars only, so it can take turns
// on everything else that the containers before this step hold.
func (a *attempt) shareWithPod(s *seat, step int) {
	s.held = &holdings{}
	placed, beside := state.Pod{Containers: make([]state.Container, 0, step)}, state.Pod{}
	for _, j := range slices.Sorted(slices.Values(a.order[:step])) {
		c := &a.pod.Containers[j]
		placed.Containers = append(placed.Containers, *c)
		if a.pod.RunTogether(a.order[step], j) {
			beside.Containers = append(beside.Containers, *c)
		}
		if !c.Nodes.IsEmpty() {
			s.held.sets = append(s.held.sets, c.Nodes)
		}
	}
	s.held.sets = distinct(s.held.sets)

	// Each of the pod's sets of memory nodes stays one set, even if nothing beside this container uses it.
	inUse := state.MemoryGroups{}.With(beside.Memory()...)
	var taken []state.Block
	for _, block := range placed.Memory() {
		busy := state.Block{Nodes: block.Nodes}
		if at := inUse.Find(block.Nodes); at >= 0 {
			busy = inUse[at].Block
		}
		taken = append(taken, busy)
		s.held.blocks = append(s.held.blocks, state.Block{Nodes: block.Nodes, Amounts: block.Amounts.Minus(busy.Amounts)})
	}
	s.room = room{cpus: a.free.cpus.Minus(beside.CPUs()), memory: a.free.memory.With(taken...)}
	s.held.cpus = placed.CPUs().Intersect(s.room.cpus)
	for _, all := range a.free.devices {
		free := all.free.Minus(all.Positions(beside.Devices(all.Resource)))
		s.room.devices = append(s.room.devices, stock{all.Inventory, free})
		s.held.devices = append(s.held.devices, stock{all.Inventory, all.Positions(placed.Devices(all.Resource)).Intersect(free)})
	}
}
