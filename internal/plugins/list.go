package plugins

import (
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A deviceList is a plugin's latest list, without the NUMA nodes that the machine lacks.
type deviceList struct {
	inventory *ledger.Inventory
	// absent are those nodes. They may come online, so the list is kept as it was sent if there are any.
	absent topology.Set
	sent   []*api.Device
	paths  pciPaths
}

// newList leaves out devices without an id, and the kernel's -1 for an unknown node, which plugins pass on.
func (in *instance) newList(devices []*api.Device, paths pciPaths, online topology.Set) (list *deviceList, err error) {
	list = &deviceList{paths: paths}
	offers := make([]ledger.Offer, 0, len(devices))
	for _, device := range devices {
		offer := ledger.Offer{Healthy: device.GetHealth() == api.Healthy}
		offer.ID = device.GetID()
		offer.PCI = paths[offer.ID]
		for _, node := range device.GetTopology().GetNodes() {
			switch id := node.GetID(); {
			case id < 0 || id >= topology.MaxNodes:
			case online.Has(int(id)):
				bitset.Add(&offer.Nodes, int(id))
			default:
				bitset.Add(&list.absent, int(id))
				list.sent = devices
			}
		}
		if offer.ID != "" {
			offers = append(offers, offer)
		}
	}
	list.inventory, err = ledger.NewInventory(in.resource, in.Plugin, offers)
	return list, err
}

// inventory returns the instance's devices on a machine with these nodes. The caller holds the registry's lock.
func (in *instance) inventory(online topology.Set) *ledger.Inventory {
	if in.list.absent.Intersects(online) {
		in.list, _ = in.newList(in.list.sent, in.list.paths, online) // it was within the limit before
	}
	return in.list.inventory
}

// FollowNodes gives devices the NUMA nodes that have come online since they were listed. Call it in the
// transaction that brings those in.
func (r *Registry) FollowNodes(tx *ledger.Tx) {
	for _, pool := range tx.Usage().Devices {
		current := r.currentList(pool.Resource, tx.Allocatable().Nodes)
		if current != nil && current != pool.Inventory {
			tx.SetInventory(current)
		}
	}
}
