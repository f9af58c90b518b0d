package placement

// Pairing brings a container's devices of several resources together on the PCI tree.

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/pairing"
	"github.com/berth/berth/topology"
)

// A pairingMode says when devices are paired, and what will do.
type pairingMode interface {
	// whilePlacing follows the choice of a container's devices. It returns false if these nodes cannot serve.
	whilePlacing(*assigner) bool
	// afterPlan follows the choice of all the pod's places.
	afterPlan(*attempt)
	// accepts reports whether a container's devices are close enough.
	accepts(*ledger.Container) bool
}

// preferredPairing exchanges devices in a finished plan, and so never changes a verdict.
type preferredPairing struct{}

func (preferredPairing) whilePlacing(*assigner) bool { return true }

func (preferredPairing) accepts(*ledger.Container) bool { return true }

func (preferredPairing) afterPlan(a *attempt) {
	usage := a.confineAll(a.others.usage)
	for i := range a.pod.InitsLast() {
		if len(a.containers[i].demand.Devices) == 0 {
			continue
		}
		var steps int
		if a.keeps {
			// The pod's other containers may be running, and cannot swap.
			alone := &ledger.Pod{Containers: a.planned.Containers[i : i+1]}
			steps = pairing.Pair(alone, 0, usage, a.isKept)
		} else {
			steps = pairing.Pair(a.planned, i, usage, nil)
		}
		if !a.search.Charge(steps) {
			return
		}
	}
}

// isKept reports whether the pod has had a device since before this plan.
func (p *problem) isKept(resource v1.ResourceName, device ledger.Device) bool {
	pool, _ := p.others.usage.Pool(resource)
	at, listed := pool.Position(device.ID)
	return p.keeps && (!listed || pool.Held.Has(at))
}

// requiredPairing pairs each container as it is placed. It has no place unless its devices share root ports.
type requiredPairing struct{}

func (requiredPairing) afterPlan(*attempt) {}

func (requiredPairing) accepts(c *ledger.Container) bool { return pairing.SharesRootPorts(c) }

func (requiredPairing) whilePlacing(s *assigner) bool {
	if s.pairReusing(s.isKept) {
		return true
	}
	demand := s.request.demand.Devices
	if len(demand) < 3 {
		return false
	}
	// Two resources can settle on a port that the third lacks. So the scarcest goes where all are, and leads.
	leader := slices.MinFunc(demand, func(a, b ledger.Amount) int { return cmp.Compare(a.Quantity, b.Quantity) })
	again := *s
	again.free.devices = s.withOnCommonPorts(leader.Resource)
	again.to.Devices = s.request.keep.Devices
	for _, amount := range demand {
		if !again.addDevices(amount) {
			return false
		}
	}
	s.to = again.to
	return s.pairReusing(func(resource v1.ResourceName, device ledger.Device) bool {
		return resource == leader.Resource || s.isKept(resource, device)
	})
}

// pairReusing holds no more devices than it must. It first keeps to the reused devices of every resource that has
// enough of them, then to those of one such resource, and then takes any.
func (s *assigner) pairReusing(stays pairing.Stays) bool {
	all := slices.Clone(s.free.devices)
	var singly []deviceSets
	for i, devices := range s.free.devices {
		count := s.request.demand.Devices.Of(devices.Resource)
		if reused := s.reusedDevices(devices); count > 0 && int64(reused.Len()) >= count {
			all[i].positions = reused
			singly = append(singly, slices.Replace(slices.Clone(s.free.devices), i, i+1, all[i]))
		}
	}
	if len(singly) > 1 && s.pairAmong(all, stays) {
		return true
	}
	return slices.ContainsFunc(append(singly, s.free.devices), func(open deviceSets) bool {
		return s.pairAmong(open, stays)
	})
}

// pairAmong changes the assignment only if the result shares root ports.
func (s *assigner) pairAmong(open deviceSets, stays pairing.Stays) bool {
	c := ledger.Container{Outside: s.pod.Containers[s.request.part].RequiredOutside(), Assignment: s.to}
	c.Devices = slices.Clone(c.Devices)
	alone := &ledger.Pod{Containers: []ledger.Container{c}}
	usage := ledger.Usage{Devices: slices.Clone(s.others.usage.Devices)}
	for i, pool := range usage.Devices {
		if s.request.demand.Devices.Of(pool.Resource) > 0 {
			usage.Devices[i].Held = pool.Healthy.Minus(open.of(pool.Resource).positions)
		}
	}
	steps := pairing.Pair(alone, 0, usage, stays) + freeCost(&s.free) + 20*countDevices(alone)
	if !s.search.Charge(steps) || !pairing.SharesRootPorts(&alone.Containers[0]) {
		return false
	}
	s.to = alone.Containers[0].Assignment
	return true
}

// withOnCommonPorts returns the free devices. Of one resource it keeps only those on the chosen nodes whose root
// ports have some of each resource.
func (s *assigner) withOnCommonPorts(leader v1.ResourceName) deviceSets {
	portOf := func(device ledger.Device) topology.PCIPath { return device.PCI.Bridge().Prefix(topology.SameRootPort) }
	isNear := func(device ledger.Device) bool {
		return s.where.nodes.IsEmpty() || device.Nodes.IsEmpty() || device.Nodes.Intersects(s.where.nodes)
	}
	narrowed := slices.Clone(s.free.devices)
	resourcesAt := map[topology.PCIPath]int{}
	resources := 0
	for _, devices := range narrowed {
		if s.request.demand.Devices.Of(devices.Resource) == 0 || len(devices.Buses) == 0 {
			continue
		}
		if !s.search.Charge(40 * devices.positions.Len()) {
			return narrowed
		}
		for at := range devices.positions.All() {
			if device := devices.Devices[at]; isNear(device) && resourcesAt[portOf(device)] == resources {
				resourcesAt[portOf(device)]++
			}
		}
		resources++
	}
	for i, devices := range narrowed {
		if devices.Resource != leader || len(devices.Buses) == 0 {
			continue
		}
		narrowed[i].positions = nil
		for at := range devices.positions.All() {
			if device := devices.Devices[at]; isNear(device) && resourcesAt[portOf(device)] == resources {
				bitset.Add(&narrowed[i].positions, at)
			}
		}
	}
	return narrowed
}
