// Package devicemanager decides which devices a container gets. It is pure policy: it has no state,
// and is safe for concurrent use. Package plugin talks to the device plugins.
//
// Sets of devices are sets of positions in a [state.Inventory].
package devicemanager

import (
	"slices"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// Manager chooses devices on one machine.
type Manager struct{ nodeSlots int }

// New returns a manager for a valid machine.
func New(machine *topology.Machine) *Manager {
	return &Manager{nodeSlots: machine.NodeIDs().Max() + 1}
}

// Aligned reports whether the resource has a say in the choice of nodes: whether any of its devices
// has topology.
func Aligned(inventory *state.Inventory) bool {
	classes := inventory.Classes
	return len(classes) > 0 && !classes[len(classes)-1].Nodes.IsEmpty()
}

// Need describes a request against the free devices. Those without topology do not count.
func (m *Manager) Need(inventory *state.Inventory, count int64, free topology.Set) topology.Need {
	return m.need(inventory, count, func(c state.DeviceClass) int { return bitset.CountRange(free, c.From, c.To) })
}

// Capacity describes a request against the empty machine, on which unhealthy devices count.
func (m *Manager) Capacity(inventory *state.Inventory, count int64) topology.Need {
	return m.need(inventory, count, func(c state.DeviceClass) int { return c.To - c.From })
}

func (m *Manager) need(inventory *state.Inventory, count int64, supply func(state.DeviceClass) int) topology.Need {
	need := topology.Need{Amount: count, PerNode: make([]int64, m.nodeSlots)}
	for _, class := range inventory.Classes {
		switch amount := int64(supply(class)); {
		case class.Nodes.Len() > 1:
			need.Spanning = append(need.Spanning, topology.Span{Nodes: class.Nodes, Amount: amount})
		case !class.Nodes.IsEmpty() && class.Nodes.Max() < m.nodeSlots:
			need.PerNode[class.Nodes.Max()] = amount
		}
	}
	return need
}

// serves reports whether a device on these nodes is aligned with the chosen ones. No choice means any.
func serves(inventory *state.Inventory, device, chosen topology.Set) bool {
	return chosen.IsEmpty() || device.Intersects(chosen) || !Aligned(inventory)
}

// Take appends free devices on the nodes, lowest ids first, until the list has count or none is left.
// No nodes means all.
func Take(list []state.Device, inventory *state.Inventory, free, nodes topology.Set, count int64) []state.Device {
	// Each class is sorted by id, so this merges them.
	type cursor struct{ at, end int }
	var cursors []cursor
	for _, class := range inventory.Classes {
		if serves(inventory, class.Nodes, nodes) {
			cursors = append(cursors, cursor{free.Next(class.From), class.To})
		}
	}
	for int64(len(list)) < count {
		if cursors = slices.DeleteFunc(cursors, func(c cursor) bool { return c.at < 0 || c.at >= c.end }); len(cursors) == 0 {
			break
		}
		lowest := &cursors[0]
		for i := range cursors {
			if inventory.Devices[cursors[i].at].ID < inventory.Devices[lowest.at].ID {
				lowest = &cursors[i]
			}
		}
		list, lowest.at = append(list, inventory.Devices[lowest.at]), free.Next(lowest.at+1)
	}
	return list
}
