package plugins

import (
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A deviceList is a plugin's latest list on one machine, without the NUMA nodes that the machine lacks.
type deviceList struct {
	inventory *ledger.Inventory
	layout    *topology.Layout
	// sent is the list as it was sent. It is kept only if a device's nodes can change with the machine: if one of
	// them is absent, or has no CPUs.
	sent      []*api.Device
	locations locations
}

// newList leaves out devices without an id, and the kernel's -1 for an unknown node, which plugins pass on.
func (in *instance) newList(devices []*api.Device, found locations, layout *topology.Layout) (list *deviceList, err error) {
	list = &deviceList{layout: layout, locations: found}
	withCPUs := layout.Nodes().Minus(layout.NodesWithoutCPUs())
	offers := make([]ledger.Offer, 0, len(devices))
	for _, device := range devices {
		var named topology.Set
		for _, node := range device.GetTopology().GetNodes() {
			if id := node.GetID(); id >= 0 && id < topology.MaxNodes {
				bitset.Add(&named, int(id))
			}
		}
		at := found[device.GetID()]
		if !named.Within(withCPUs) || !at.ownMemory.IsEmpty() {
			list.sent = devices
		}
		offer := ledger.Offer{Healthy: device.GetHealth() == api.Healthy}
		offer.Device = ledger.Device{ID: device.GetID(), Nodes: named.Intersect(layout.Nodes()), PCI: at.path}
		offer.Infer(layout, at.ownMemory.Intersect(layout.NodesWithoutCPUs()))
		if offer.ID != "" {
			offers = append(offers, offer)
		}
	}
	list.inventory, err = ledger.NewInventory(in.resource, in.Plugin, offers)
	return list, err
}

// inventory returns the instance's devices on this machine. The caller holds the registry's lock.
func (in *instance) inventory(layout *topology.Layout) *ledger.Inventory {
	before := in.list.layout
	sameNodes := before.Nodes().Equal(layout.Nodes()) && before.NodesWithoutCPUs().Equal(layout.NodesWithoutCPUs())
	if in.list.sent != nil && !sameNodes {
		in.list, _ = in.newList(in.list.sent, in.list.locations, layout) // it was within the limit before
	}
	return in.list.inventory
}

// FollowNodes gives devices the NUMA nodes that have come online since they were listed. Call it in the
// transaction that brings those in.
func (r *Registry) FollowNodes(tx *ledger.Tx) {
	for _, pool := range tx.Usage().Devices {
		current := r.currentList(pool.Resource, tx.Allocatable().Layout)
		if current != nil && current != pool.Inventory {
			tx.SetInventory(current)
		}
	}
}
