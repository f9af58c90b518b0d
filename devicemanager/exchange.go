package devicemanager

import (
	"cmp"
	"slices"

	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// holders knows which of a pod's containers have each device of one resource.
type holders struct {
	pool state.DevicePool
	free topology.Set
	byID map[string][]*state.Container
}

func holdersOf(pod *state.Pod, pool state.DevicePool) holders {
	h := holders{pool: pool, free: pool.Free(), byID: map[string][]*state.Container{}}
	for i := range pod.Containers {
		if grant := pod.Containers[i].Grant(pool.Resource); grant != nil {
			for _, device := range grant.Devices {
				h.byID[device.ID] = append(h.byID[device.ID], &pod.Containers[i])
			}
		}
	}
	return h
}

// canReplace reports whether a device is aligned for every container that has the one with the id.
func (h holders) canReplace(id string, with state.Device) bool {
	misaligned := func(c *state.Container) bool { return !serves(h.pool.Inventory, with.Nodes, c.Nodes) }
	return !slices.ContainsFunc(h.byID[id], misaligned)
}

func exchange(pod *state.Pod, pool state.DevicePool, exchanges map[string]state.Device) {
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
		slices.SortFunc(grant.Devices, func(a, b state.Device) int { return cmp.Compare(a.ID, b.ID) })
	}
}
