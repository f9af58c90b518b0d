package scheduler

import (
	"maps"
	"slices"
	"sync"
	"unique"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/resourceslice"
	"github.com/berth/berth/topology"
)

// maxSignatures is how many kinds of claim a supply remembers.
const maxSignatures = 16

// nodeDevices are the DRA devices of one node, located on its machine. They are immutable.
type nodeDevices struct {
	published []*resourceapi.ResourceSlice
	layout    *topology.Layout
	list      []device
}

type device struct {
	key resourceslice.Key
	id  structured.DeviceID
	// nodes are the NUMA nodes to which it is local, without its own memory. They are empty if that is not known.
	nodes topology.Set
	pci   topology.PCIPath
}

// root returns "" if the device's PCIe root is not known.
func (d *device) root() topology.PCIPath { return d.pci.Prefix(topology.SameRootComplex) }

// takeNodeResources reports whether any device counts towards the node's CPUs or memory. The scheduler has put those
// of the stock plugin's choice in the pod's status before Reserve, and the bind fails if they change.
func (d *nodeDevices) takeNodeResources() bool {
	takesAny := func(device resourceapi.Device) bool { return len(device.NodeAllocatableResources) > 0 }
	return slices.ContainsFunc(d.published, func(slice *resourceapi.ResourceSlice) bool {
		return slices.ContainsFunc(slice.Spec.Devices, takesAny)
	})
}

func newNodeDevices(published []*resourceapi.ResourceSlice, layout *topology.Layout) *nodeDevices {
	places := resourceslice.Places{}
	for _, slice := range published {
		places.Add(slice)
	}
	d := &nodeDevices{published: published, layout: layout}
	for _, key := range slices.SortedFunc(maps.Keys(places), resourceslice.Key.Compare) {
		located := ledger.NewOutsideDevice(places.Device(key, "", ""))
		located.Locate(layout)
		d.list = append(d.list, device{
			key:   key,
			id:    structured.MakeDeviceID(key.Driver, key.Pool, key.Device),
			nodes: layout.WithoutOwnMemory(located.Nodes.Intersect(layout.Nodes())),
			pci:   located.PCI,
		})
	}
	return d
}

// position returns -1 for a device that is not the node's own, such as one on the network.
func (d *nodeDevices) position(key resourceslice.Key) int {
	at, found := slices.BinarySearchFunc(d.list, key, func(d device, key resourceslice.Key) int { return d.key.Compare(key) })
	if !found {
		return -1
	}
	return at
}

// areOf takes the slices in any order.
func (d *nodeDevices) areOf(published []*resourceapi.ResourceSlice, layout *topology.Layout) bool {
	isNew := func(slice *resourceapi.ResourceSlice) bool { return !slices.Contains(d.published, slice) }
	return d.layout == layout && len(d.published) == len(published) && !slices.ContainsFunc(published, isNew)
}

// A supply is a node's devices at one moment. It remembers how claims can be allocated from them, since a dry run
// costs as much as the stock plugin's Filter. It is safe for concurrent use.
type supply struct {
	*nodeDevices

	object *v1.Node
	// taken are positions in the list of devices.
	taken topology.Set
	// isShared is set if a part of some device is taken. That is not compared, so such a supply is used only once.
	isShared bool

	mu      sync.Mutex
	choices map[unique.Handle[string]]*choices
}

// supplyFor returns the node's last supply if nothing has changed.
func (n *node) supplyFor(all *clusterDevices, object *v1.Node, layout *topology.Layout) *supply {
	last := n.supply.Load()
	next := &supply{object: object}
	if last != nil && last.areOf(all.published[n.name], layout) {
		next.nodeDevices = last.nodeDevices
	} else {
		next.nodeDevices = newNodeDevices(all.published[n.name], layout)
	}
	for i := range next.list {
		id := next.list[i].id
		if all.allocated.AllocatedDevices.Has(id) {
			bitset.Add(&next.taken, i)
		}
		if all.partlyTaken.Has(id) {
			next.isShared = true
		}
	}
	isSame := last != nil && last.nodeDevices == next.nodeDevices && last.object == object && last.taken.Equal(next.taken)
	if isSame && !last.isShared && !next.isShared {
		return last
	}
	n.supply.Store(next)
	return next
}

// remembered returns nil if the supply has no choices for such claims.
func (s *supply) remembered(p *podClaims) *choices {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.choices[p.signature]
}

func (s *supply) remember(p *podClaims, found *choices) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.choices == nil || len(s.choices) == maxSignatures {
		s.choices = map[unique.Handle[string]]*choices{}
	}
	s.choices[p.signature] = found
}

// leftOn returns the free share of the devices on the NUMA nodes, without those at the given positions, for the
// driver that has most left.
func (s *supply) leftOn(nodes, without topology.Set) (most float64) {
	var free, all float64
	for i := range s.list {
		if s.list[i].nodes.Intersects(nodes) {
			all++
			if !s.taken.Has(i) && !without.Has(i) {
				free++
			}
		}
		if isLastOfDriver := i+1 == len(s.list) || s.list[i+1].key.Driver != s.list[i].key.Driver; isLastOfDriver {
			most = max(most, free/max(all, 1))
			free, all = 0, 0
		}
	}
	return most
}
