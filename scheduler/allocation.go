package scheduler

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/pairing"
	"github.com/berth/berth/internal/resourceslice"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// extendedClaim is what the plugin calls the claim that the stock plugin makes for a pod's extended resources.
// No claim in a manifest can have that name.
const extendedClaim = "for extended resources"

// An allocation is one way to give a pod's claims their devices on one node. It is immutable, and has nothing of one
// pod alone, such as a claim's own name.
type allocation struct {
	// byContainer has the devices of each of the pod's containers, as far as their places are known.
	byContainer [][]ledger.OutsideDevice
	// backed are the pod's extended resources that come from DRA on this node.
	backed []v1.ResourceName

	// devices are positions in the node's list, and nodes are the NUMA nodes of those devices.
	devices, nodes topology.Set
	// requests has the name of the request or subrequest of each device.
	requests []string
	// isApart is set if the devices of two drivers are not in the same PCIe roots.
	isApart bool
	// isSecondChoice is set if a request has got a later subrequest than it would have without steering.
	isSecondChoice bool
	// mostLeft is as placement.MostLeft, for the DRA devices on its nodes.
	mostLeft float64
}

// choices are the allocations that are worth judging for one kind of claim on one supply.
type choices struct{ allocations []*allocation }

// allocationOf takes claims that are allocated.
func (d *nodeDevices) allocationOf(entry *state.Pod, claims []podClaim) *allocation {
	a := &allocation{byContainer: make([][]ledger.OutsideDevice, len(entry.Containers))}
	var all []ledger.OutsideDevice
	for _, claim := range claims {
		for _, result := range claim.Status.Allocation.Devices.Results {
			a.requests = append(a.requests, claim.nameInPod+"/"+result.Request)
			at := d.position(resourceslice.Key{Driver: result.Driver, Pool: result.Pool, Device: result.Device})
			if at < 0 {
				continue
			}
			found := &d.list[at]
			outside := ledger.OutsideDevice{
				Name:      "claim " + claim.nameInPod,
				ID:        result.Device,
				Nodes:     found.nodes,
				PCI:       found.pci,
				Claim:     claim.nameInPod,
				Driver:    result.Driver,
				Preferred: true,
			}
			if outside.IsLocated() {
				bitset.Add(&a.devices, at)
				a.nodes = a.nodes.Union(found.nodes)
				a.give(outside, usersOf(entry, claim.nameInPod, result))
				all = append(all, outside)
			}
		}
	}
	a.requests = slices.Compact(a.requests)
	steps, known := pairing.Closeness(&ledger.Container{Outside: all})
	a.isApart = known && steps < topology.SameRootComplex
	return a
}

// give adds a device to the containers that use it. One that no container names, as is usual for a NIC, is a
// preference for them all.
func (a *allocation) give(device ledger.OutsideDevice, users []int) {
	device.Uncertain = len(users) == 0
	for i := range a.byContainer {
		if device.Uncertain || slices.Contains(users, i) {
			a.byContainer[i] = append(a.byContainer[i], device)
		}
	}
}

// usersOf returns the indexes of the containers that get a device. In the claim for a pending pod's extended
// resources, the name of each request has its container's index.
func usersOf(entry *state.Pod, claim string, result resourceapi.DeviceRequestAllocationResult) (users []int) {
	for i := range entry.Containers {
		isOwn := claim == extendedClaim && strings.HasPrefix(result.Request, fmt.Sprintf("container-%d-", i))
		if isOwn || entry.Containers[i].Uses(claim, result.Request) {
			users = append(users, i)
		}
	}
	return users
}

// applyTo returns a pod as its node will see it once its claims have this allocation, which may be nil.
func (a *allocation) applyTo(entry *state.Pod) *state.Pod {
	if a == nil || entry == nil {
		return entry
	}
	entry = entry.Clone()
	isBacked := func(amount ledger.Amount) bool { return slices.Contains(a.backed, amount.Resource) }
	for i := range entry.Containers {
		c := &entry.Containers[i]
		c.Outside = a.byContainer[i]
		c.Demand.Devices = slices.DeleteFunc(slices.Clone(c.Demand.Devices), isBacked)
	}
	return entry
}

// containersWithDevices counts the sidecars and app containers that use any.
func (a *allocation) containersWithDevices(entry *state.Pod) (count int) {
	isUsed := func(device ledger.OutsideDevice) bool { return !device.Uncertain }
	for i, devices := range a.byContainer {
		if entry.Containers[i].Kind != ledger.Init && slices.ContainsFunc(devices, isUsed) {
			count++
		}
	}
	return count
}
