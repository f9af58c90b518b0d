package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// reusedDevices returns those of a resource that cost the pod nothing more: it holds them anyway, or one of its
// init containers needs just those.
func (s *assigner) reusedDevices(from deviceSet) (reused topology.Set) {
	if held := cmp.Or(s.free.held, s.free.reusable); held != nil {
		reused = held.devices.of(from.Resource).positions
	} else if s.favoured != nil {
		reused = from.Positions(s.favoured.Devices(from.Resource))
	}
	if s.keeps {
		reused = reused.Union(from.Positions(s.pod.Devices(from.Resource)))
	}
	return reused.Intersect(from.positions)
}

// addDevices takes first those that it can reuse.
func (s *assigner) addDevices(amount ledger.Amount) bool {
	from := s.free.devices.of(amount.Resource)
	if !s.search.Charge(devicesCost(from, amount.Quantity)) || int64(from.positions.Len()) < amount.Quantity {
		return false
	}
	reused := s.reusedDevices(from)
	devices := make([]ledger.Device, 0, amount.Quantity)
	for _, open := range [...]topology.Set{reused, from.positions.Minus(reused)} {
		if open.IsEmpty() {
			continue
		}
		devices = devicemanager.Take(devices, from.Inventory, open, s.where.nodes, amount.Quantity)
		for _, nodes := range s.furtherNodes(s.where) {
			isShort := int64(len(devices)) < amount.Quantity
			if isShort && s.search.Charge(devicesCost(from, 0)+positionCost*len(devices)) {
				open = open.Minus(from.Positions(devices))
				devices = devicemanager.Take(devices, from.Inventory, open, nodes, amount.Quantity)
			}
		}
	}
	if int64(len(devices)) < amount.Quantity {
		return false
	}

	to := &s.to
	to.Devices = slices.Clone(to.Devices)
	if to.Grant(amount.Resource) == nil {
		to.Devices = append(to.Devices, ledger.DeviceGrant{Resource: amount.Resource})
		slices.SortFunc(to.Devices, func(a, b ledger.DeviceGrant) int { return cmp.Compare(a.Resource, b.Resource) })
	}
	grant := to.Grant(amount.Resource)
	grant.Devices = append(devices, grant.Devices...)
	slices.SortFunc(grant.Devices, func(a, b ledger.Device) int { return cmp.Compare(a.ID, b.ID) })
	return true
}

// anywhere returns how many of the devices go with any node: those without topology, if others have it.
func (d deviceSet) anywhere() int64 {
	if !d.HasTopology() || !d.Groups[0].Nodes.IsEmpty() {
		return 0
	}
	return int64(bitset.CountRange(d.positions, d.Groups[0].From, d.Groups[0].To))
}

// anyNumber is for needingNodes.
const anyNumber = math.MaxInt64

// needingNodes returns a request less up to so many of each resource's free devices that have no NUMA node,
// and go with any. It returns the request itself if there are none.
func needingNodes(r *request, free *freeResources, most int64) *request {
	var anywhere ledger.Amounts
	for _, amount := range r.demand.Devices {
		if count := min(free.devices.of(amount.Resource).anywhere(), most); count > 0 {
			anywhere = append(anywhere, ledger.Amount{Resource: amount.Resource, Quantity: count})
		}
	}
	if anywhere == nil {
		return r
	}
	less := *r
	less.demand.Devices = r.demand.Devices.Minus(anywhere)
	return &less
}

// preferredSetsWithAnyDevices is the source that makes up for local devices with ones that have no node: as few
// as it can, or among very many, at most twice that.
func (c *chooser) preferredSetsWithAnyDevices() bool {
	const exactUpTo = 8
	last := c.request
	for most := int64(1); !c.search.Stopped(); most += max(1, most/exactUpTo*exactUpTo) {
		r := needingNodes(c.request, c.free, most)
		if slices.Equal(r.demand.Devices, last.demand.Devices) {
			break
		}
		q := c.newQuery(r, c.free)
		if !c.offerPreferred(q, c.preferredShapes(q)) {
			return false
		}
		last = r
	}
	return true
}
