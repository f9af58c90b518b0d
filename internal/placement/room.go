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
	index  int
	name   string // the container's; empty for a whole pod
	demand state.Demand
	room   room
	// held is the part of the room that the pod holds anyway. Only an init container has any.
	held *holdings
}

type holdings struct {
	room   // without memory
	blocks []state.Block
	// sets are the choices made for the pod's other containers.
	sets []choice
}

// shareWithPod seats an init container. It runs beside earlier sidecars only, so it can take turns
// on everything else that the containers before this step hold.
func (a *attempt) shareWithPod(s *seat, step int) {
	i := a.order[step]
	placed := state.Pod{Containers: make([]state.Container, len(a.pod.Containers))}
	for _, j := range a.order[:step] {
		placed.Containers[j] = a.pod.Containers[j]
	}
	s.room, s.held = a.free, &holdings{blocks: placed.Memory()}
	for _, block := range s.held.blocks {
		s.room.memory = s.room.memory.With(state.Block{Nodes: block.Nodes})
	}
	for _, j := range a.order[:step] {
		c := &a.pod.Containers[j]
		if where := (choice{c.Nodes, c.Mems}); !slices.ContainsFunc(s.held.sets, where.equal) {
			s.held.sets = append(s.held.sets, where)
		}
		if !a.pod.RunTogether(i, j) {
			continue
		}
		s.room = s.room.after(c)
		for k, block := range s.held.blocks {
			if block.Nodes.Equal(c.Mems) {
				s.held.blocks[k].Amounts = block.Amounts.Minus(c.Demand.Memory)
			}
		}
	}
	s.held.cpus = placed.CPUs().Intersect(s.room.cpus)
	for _, own := range s.room.devices {
		s.held.devices = append(s.held.devices, stock{own.Inventory, own.Positions(placed.Devices(own.Resource)).Intersect(own.free)})
	}
}
