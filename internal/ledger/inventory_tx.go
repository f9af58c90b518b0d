package ledger

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/topology"
)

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
