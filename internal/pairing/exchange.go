package pairing

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A distance says how far a device is from the chosen nodes. The nearer are taken first.
type distance int

const (
	local distance = iota
	unknown
	remote
)

// distanceOf takes every device for local if no nodes are chosen, or if none of the resource has topology.
func distanceOf(inventory *ledger.Inventory, device, chosen topology.Set) distance {
	switch {
	case chosen.IsEmpty() || device.Intersects(chosen) || !inventory.HasTopology():
		return local
	case device.IsEmpty():
		return unknown
	default:
		return remote
	}
}

// holders knows which of a pod's containers have each device of one resource.
type holders struct {
	pool ledger.DevicePool
	// own are the pod's devices, and free those of no pod.
	own, free topology.Set
	byID      map[string][]*ledger.Container
}

func holdersOf(pod *ledger.Pod, pool ledger.DevicePool) holders {
	h := holders{pool: pool, byID: map[string][]*ledger.Container{}}
	for i := range pod.Containers {
		if grant := pod.Containers[i].Grant(pool.Resource); grant != nil {
			for _, device := range grant.Devices {
				h.byID[device.ID] = append(h.byID[device.ID], &pod.Containers[i])
			}
		}
	}
	h.own = pool.Positions(pod.Devices(pool.Resource))
	h.free = pool.Free().Minus(h.own)
	return h
}

func (h holders) distance(device ledger.Device, from *ledger.Container) distance {
	return distanceOf(h.pool.Inventory, device.Nodes, from.Nodes)
}

// canReplace reports whether a device is no further than the old one from every container that has that.
func (h holders) canReplace(old, with ledger.Device) bool {
	isFurther := func(c *ledger.Container) bool { return h.distance(with, c) > h.distance(old, c) }
	return !slices.ContainsFunc(h.byID[old.ID], isFurther)
}

func exchange(pod *ledger.Pod, pool ledger.DevicePool, exchanges map[string]ledger.Device) {
	for j := range pod.Containers {
		grant := pod.Containers[j].Grant(pool.Resource)
		if grant == nil {
			continue
		}
		grant.Devices = slices.Clone(grant.Devices)
		for k, old := range grant.Devices {
			if device, exchanged := exchanges[old.ID]; exchanged {
				grant.Devices[k] = device
			}
		}
		slices.SortFunc(grant.Devices, func(a, b ledger.Device) int { return cmp.Compare(a.ID, b.ID) })
	}
}
