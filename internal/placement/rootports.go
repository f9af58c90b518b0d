package placement

// Under devicePairing: required, each container is paired as it is placed, and has no place unless that works.

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// pairStrictly pairs a container's devices, and reports whether they then share root ports.
func (a *attempt) pairStrictly(to *ledger.Assignment, r *request, free *freeResources, where choice) bool {
	isKept := func(resource v1.ResourceName, device ledger.Device) bool {
		return a.keeps && a.isKept(resource, device)
	}
	if a.pairAround(to, r, free, isKept) {
		return true
	}
	if len(r.demand.Devices) < 3 {
		return false
	}
	// Two resources can settle on a port that the third lacks. So the scarcest goes where all are, and leads.
	byQuantity := func(x, y ledger.Amount) int { return cmp.Compare(x.Quantity, y.Quantity) }
	leader := slices.MinFunc(r.demand.Devices, byQuantity)
	narrowed := *free
	narrowed.devices = a.onCommonPorts(r, free, where)
	again := *r.keep
	for _, amount := range r.demand.Devices {
		from := free
		if amount == leader {
			from = &narrowed
		}
		if !a.addDevices(&again, amount, from, where) {
			return false
		}
	}
	*to = again
	return a.pairAround(to, r, free, func(resource v1.ResourceName, device ledger.Device) bool {
		return resource == leader.Resource || isKept(resource, device)
	})
}

// pairAround changes the assignment only if the result shares root ports.
func (a *attempt) pairAround(to *ledger.Assignment, r *request, free *freeResources, stays devicemanager.Stays) bool {
	alone := &ledger.Pod{Containers: []ledger.Container{{Outside: a.pod.Containers[r.part].Outside, Assignment: *to}}}
	// An init container looks first among those that its pod holds anyway.
	choices := [][]freeDevices{free.devices}
	if free.held != nil {
		choices = [][]freeDevices{free.held.devices, free.devices}
	}
	for _, open := range choices {
		usage := ledger.Usage{Devices: slices.Clone(a.others.usage.Devices)}
		for i, pool := range usage.Devices {
			if r.demand.Devices.Of(pool.Resource) > 0 {
				usable := devicesOf(open, pool.Resource).free.Intersect(free.devicesOf(pool.Resource).free)
				usage.Devices[i].Held = pool.Healthy.Minus(usable)
			}
		}
		steps := devicemanager.Pair(alone, 0, usage, stays)
		if !a.search.Charge(steps + freeCost(free) + 20*countDevices(alone)) {
			return false
		}
		if devicemanager.SharesRootPorts(&alone.Containers[0]) {
			*to = alone.Containers[0].Assignment
			return true
		}
	}
	return false
}

// onCommonPorts keeps the free devices on the chosen nodes whose root ports have some of each resource.
func (a *attempt) onCommonPorts(r *request, free *freeResources, where choice) []freeDevices {
	portOf := func(device ledger.Device) topology.PCIPath { return device.PCI.Bridge().Prefix(topology.SameRootPort) }
	isNear := func(device ledger.Device) bool {
		return where.nodes.IsEmpty() || device.Nodes.IsEmpty() || device.Nodes.Intersects(where.nodes)
	}
	narrowed := slices.Clone(free.devices)
	resourcesAt := map[topology.PCIPath]int{}
	resources := 0
	for _, devices := range narrowed {
		if r.demand.Devices.Of(devices.Resource) == 0 || len(devices.Buses) == 0 {
			continue
		}
		if !a.search.Charge(40 * devices.free.Len()) {
			return narrowed
		}
		for at := range devices.free.All() {
			if device := devices.Devices[at]; isNear(device) && resourcesAt[portOf(device)] == resources {
				resourcesAt[portOf(device)]++
			}
		}
		resources++
	}
	for i, devices := range narrowed {
		if r.demand.Devices.Of(devices.Resource) == 0 || len(devices.Buses) == 0 {
			continue
		}
		narrowed[i].free = nil
		for at := range devices.free.All() {
			if device := devices.Devices[at]; isNear(device) && resourcesAt[portOf(device)] == resources {
				bitset.Add(&narrowed[i].free, at)
			}
		}
	}
	return narrowed
}
