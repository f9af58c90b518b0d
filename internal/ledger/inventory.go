package ledger

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/topology"
)

// MaxResources is the most resources that a node's plugins may offer, and MaxDevices the most devices of one.
const (
	MaxResources = 1024
	MaxDevices   = 500_000
)

// Plugin identifies one connection to a device plugin. The zero value means that there is none.
type Plugin struct {
	Instance uint64
	Prefers  bool // it answers GetPreferredAllocation
	PreStart bool // it wants PreStartContainer
}

// Offer is a device as its plugin lists it.
type Offer struct {
	Device
	Healthy bool
}

// Inventory is the devices of one resource. Sets of devices are sets of positions in Devices.
type Inventory struct {
	Resource v1.ResourceName
	Plugin   Plugin
	// Devices is sorted by nodes, then by id, so that counting the free ones of a node takes a few words.
	Devices []Device
	Groups  []DeviceGroup
	// Buses have the devices whose PCI paths are known, in the order of their lowest ids.
	Buses   []Bus
	Healthy topology.Set
	// Dropped is set once the plugin has been gone for so long that the node no longer has the resource.
	Dropped bool

	positions map[string]int
}

// DeviceGroup is the positions [From, To) of the devices that have the same nodes.
type DeviceGroup struct {
	Nodes    topology.Set
	From, To int
}

// Bus is the devices behind one PCI bridge.
type Bus struct {
	Bridge topology.PCIPath
	// Positions are in the order of the devices' ids.
	Positions []int
}

// NewInventory indexes a plugin's list, which it reorders. A repeated id counts once, and is healthy
// only if every mention says so.
func NewInventory(resource v1.ResourceName, plugin Plugin, offers []Offer) (*Inventory, error) {
	if len(offers) > MaxDevices {
		return nil, fmt.Errorf("%d devices of %s are beyond the limit of %d", len(offers), resource, MaxDevices)
	}
	slices.SortFunc(offers, func(a, b Offer) int { return cmp.Or(a.Nodes.Compare(b.Nodes), cmp.Compare(a.ID, b.ID)) })
	inv := &Inventory{Resource: resource, Plugin: plugin, Devices: make([]Device, 0, len(offers)), positions: make(map[string]int, len(offers))}
	for _, offer := range offers {
		if at, repeated := inv.positions[offer.ID]; repeated {
			if !offer.Healthy {
				bitset.Remove(&inv.Healthy, at)
			}
			continue
		}
		at := len(inv.Devices)
		if at == 0 || !offer.Nodes.Equal(inv.Devices[at-1].Nodes) {
			inv.Groups = append(inv.Groups, DeviceGroup{Nodes: offer.Nodes, From: at})
		}
		group := &inv.Groups[len(inv.Groups)-1]
		group.To = at + 1
		offer.Nodes = group.Nodes // so that they share its memory
		inv.Devices = append(inv.Devices, offer.Device)
		inv.positions[offer.ID] = at
		if offer.Healthy {
			bitset.Add(&inv.Healthy, at)
		}
	}
	inv.Buses = busesOf(inv.Devices)
	return inv, nil
}

func busesOf(devices []Device) (buses []Bus) {
	var located []int
	for at, device := range devices {
		if device.PCI != "" {
			located = append(located, at)
		}
	}
	slices.SortFunc(located, func(a, b int) int { return cmp.Compare(devices[a].ID, devices[b].ID) })
	indexes := map[topology.PCIPath]int{}
	for _, at := range located {
		bridge := devices[at].PCI.Bridge()
		i, known := indexes[bridge]
		if !known {
			i = len(buses)
			indexes[bridge] = i
			buses = append(buses, Bus{Bridge: bridge})
		}
		buses[i].Positions = append(buses[i].Positions, at)
	}
	return buses
}

// HasTopology reports whether any device has a NUMA node. Otherwise the resource has no say in the choice of nodes.
func (inv *Inventory) HasTopology() bool {
	return len(inv.Groups) > 0 && !inv.Groups[len(inv.Groups)-1].Nodes.IsEmpty()
}

// Connected reports whether a plugin serves the resource now.
func (inv *Inventory) Connected() bool { return inv.Plugin.Instance != 0 }

// Disconnected returns the same devices without their plugin, and so all unhealthy.
func (inv *Inventory) Disconnected() *Inventory {
	gone := *inv
	gone.Plugin, gone.Healthy = Plugin{}, nil
	return &gone
}

// Position returns the place of a device in Devices, and whether it is there.
func (inv *Inventory) Position(id string) (int, bool) {
	at, ok := inv.positions[id]
	return at, ok
}

// Positions returns the places of those of the devices that are listed.
func (inv *Inventory) Positions(devices []Device) (set topology.Set) {
	for _, device := range devices {
		if at, ok := inv.positions[device.ID]; ok {
			bitset.Add(&set, at)
		}
	}
	return set
}

// IsHealthy reports whether the device is listed as healthy.
func (inv *Inventory) IsHealthy(id string) bool {
	at, ok := inv.positions[id]
	return ok && inv.Healthy.Has(at)
}

// SetInventory replaces a resource's devices. Pods keep theirs, listed or not.
func (tx *Tx) SetInventory(inventory *Inventory) {
	var held topology.Set
	for pod := range tx.pods.Values() {
		for _, device := range pod.Devices(inventory.Resource) {
			if at, listed := inventory.Position(device.ID); listed {
				bitset.Add(&held, at)
			}
		}
	}
	pools := slices.Clone(tx.usage.Devices)
	at, known := tx.usage.findPool(inventory.Resource)
	if !known {
		pools = slices.Insert(pools, at, DevicePool{})
		tx.offered = append(tx.offered, inventory.Resource)
		same := func(name v1.ResourceName) bool { return name == inventory.Resource }
		tx.usage.Withdrawn = slices.DeleteFunc(slices.Clone(tx.usage.Withdrawn), same)
		tx.Flush() // if the name were lost, pods would be admitted without their devices
	}
	pools[at] = DevicePool{Inventory: inventory, Held: held}
	tx.usage.Devices = pools
	tx.changed = true
}

// withdrawDropped forgets each dropped resource once its last holder has gone. From then on it is like
// any resource that no plugin offers: DRA or the node's status may supply it.
func (tx *Tx) withdrawDropped() {
	for _, pool := range tx.usage.Devices {
		if pool.Dropped && tx.Find(func(pod *Pod) bool { return pod.mayHold(pool.Resource) }) == nil {
			tx.removePool(pool.Resource)
			tx.usage.Withdrawn = append(slices.Clip(tx.usage.Withdrawn), pool.Resource)
			tx.withdrawn = append(tx.withdrawn, pool.Resource)
			tx.Flush()
		}
	}
}

func (tx *Tx) removePool(resource v1.ResourceName) {
	if at, known := tx.usage.findPool(resource); known {
		tx.usage.Devices = slices.Delete(slices.Clone(tx.usage.Devices), at, at+1)
	}
}

// mayHold includes a partial pod that asks for the resource, since the record of its devices may be lost.
func (p *Pod) mayHold(resource v1.ResourceName) bool {
	return slices.ContainsFunc(p.Containers, func(c Container) bool {
		return c.Grant(resource) != nil || p.Standing().MayLackDevices() && c.Demand.Devices.Of(resource) > 0
	})
}
