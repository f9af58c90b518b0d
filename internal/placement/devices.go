package placement

import (
	"cmp"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// addDevices takes first those that the pod holds anyway.
func (a *attempt) addDevices(to *ledger.Assignment, amount ledger.Amount, free *freeResources, where choice) bool {
	from := free.devicesOf(amount.Resource)
	if !a.search.Charge(devicesCost(from, amount.Quantity)) || int64(from.free.Len()) < amount.Quantity {
		return false
	}
	var held topology.Set
	if free.held != nil {
		held = devicesOf(free.held.devices, amount.Resource).free
	}
	if free.reusable != nil {
		held = devicesOf(free.reusable.devices, amount.Resource).free
	}
	if a.keeps {
		held = held.Union(from.Positions(a.pod.Devices(amount.Resource)))
	}
	devices := make([]ledger.Device, 0, amount.Quantity)
	for _, open := range [...]topology.Set{held.Intersect(from.free), from.free.Minus(held)} {
		if open.IsEmpty() {
			continue
		}
		devices = devicemanager.Take(devices, from.Inventory, open, where.nodes, amount.Quantity)
		for _, nodes := range a.furtherNodes(where) {
			isShort := int64(len(devices)) < amount.Quantity
			if isShort && a.search.Charge(devicesCost(from, 0)+positionCost*len(devices)) {
				open = open.Minus(from.Positions(devices))
				devices = devicemanager.Take(devices, from.Inventory, open, nodes, amount.Quantity)
			}
		}
	}
	if int64(len(devices)) < amount.Quantity {
		return false
	}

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

// anyNumber is for needingNodes.
const anyNumber = math.MaxInt64

// needingNodes returns a request less up to so many of each resource's free devices that have no NUMA node,
// and go with any. It returns the request itself if there are none.
func needingNodes(r *request, free *freeResources, most int64) *request {
	var anywhere ledger.Amounts
	for _, amount := range r.demand.Devices {
		devices := free.devicesOf(amount.Resource)
		if count := min(devicemanager.Anywhere(devices.Inventory, devices.free), most); count > 0 {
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
	if c.asKubelet {
		return true
	}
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

// pairDevices follows a finished plan. It brings each container's new devices together on the PCI tree.
func (a *attempt) pairDevices() {
	if a.mustPair {
		return // each has been paired as it was placed
	}
	for i := range a.pod.InitsLast() {
		c := &a.planned.Containers[i]
		if len(a.containers[i].demand.Devices) == 0 || !devicemanager.CanPair(c, a.others.usage) {
			continue
		}
		var steps int
		if a.keeps {
			// The pod's other containers may be running, and cannot swap.
			alone := &ledger.Pod{Containers: a.planned.Containers[i : i+1]}
			steps = devicemanager.Pair(alone, 0, a.others.usage, a.isKept)
		} else {
			steps = devicemanager.Pair(a.planned, i, a.others.usage, nil)
		}
		if !a.search.Charge(steps) {
			return
		}
	}
}

func (a *attempt) isKept(resource v1.ResourceName, device ledger.Device) bool {
	pool, _ := a.others.usage.Pool(resource)
	at, listed := pool.Position(device.ID)
	return !listed || pool.Held.Has(at)
}

// located returns a request in which outside devices have all that the machine knows of their paths and nodes.
func (p *Planner) located(request *ledger.Pod) *ledger.Pod {
	hasPath := func(d ledger.OutsideDevice) bool { return d.PCI != "" }
	hasPaths := func(c ledger.Container) bool { return slices.ContainsFunc(c.Outside, hasPath) }
	if !slices.ContainsFunc(request.Containers, hasPaths) {
		return request
	}
	request = request.Clone()
	for i := range request.Containers {
		c := &request.Containers[i]
		c.Outside = slices.Clone(c.Outside)
		for k := range c.Outside {
			device := &c.Outside[k]
			found := p.layout.LocatePCI(device.PCI)
			device.PCI = found.Path
			if device.Nodes.IsEmpty() && found.Node >= 0 {
				device.Nodes = bitset.Of(found.Node)
			}
		}
	}
	return request
}
