// Package pairing exchanges a container's devices for others that are as near to its NUMA nodes: those that a plugin
// prefers, and those that lie closest to each other on the PCI tree. It is pure policy, and only the planner calls it.
package pairing

// Pairing follows a plan, and only exchanges devices for others that would have done as well. So it never
// changes a verdict. The two resources that can be brought closest go first, and each further one follows
// whichever it can come closest to. match.go has how two are matched.

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// maxSteps bounds the pairing for one container, in the steps of a [topology.Budget].
const maxSteps = 30_000

// Stays reports whether a container's device must not be exchanged, such as one that its plugin has preferred.
type Stays func(v1.ResourceName, ledger.Device) bool

// outside stands for the resource of a container's outside devices.
const outside v1.ResourceName = ""

// A run is the pairing of one container's devices.
type run struct {
	pod   *ledger.Pod
	index int
	usage ledger.Usage
	stays Stays
	spent int
	// settled resources keep their devices, and those that are open have yet to follow.
	settled, open []v1.ResourceName
}

// canPair reports whether a container has several resources whose devices have PCI paths.
func canPair(c *state.Container, usage ledger.Usage) bool {
	resources := 0
	if hasOutsidePaths(c) {
		resources++
	}
	for _, grant := range c.Devices {
		if pool, offered := usage.Pool(grant.Resource); offered && len(pool.Buses) > 0 {
			resources++
		}
	}
	return resources > 1
}

func hasOutsidePaths(c *ledger.Container) bool {
	return slices.ContainsFunc(c.Outside, func(d ledger.OutsideDevice) bool { return d.PCI != "" })
}

// Pair moves the container at index i to the devices of its resources that share the longest PCI paths, as
// [Prefer] would. It changes the pod, and returns the steps that it has taken. stays may be nil.
func Pair(pod *state.Pod, i int, usage ledger.Usage, stays Stays) (steps int) {
	if !canPair(&pod.Containers[i], usage) {
		return 0
	}
	p := &run{pod: pod, index: i, usage: usage, stays: stays}
	p.pair()
	if pod.Containers[i].Kind == ledger.Init && len(pod.Containers) > 1 {
		p.pairWithinPod()
	}
	return p.spent
}

func (p *run) spend(steps int) bool {
	if p.spent+steps > maxSteps {
		return false
	}
	p.spent += steps
	return true
}

func (p *run) pair() {
	c := &p.pod.Containers[p.index]
	if hasOutsidePaths(c) {
		p.settled = append(p.settled, outside)
	}
	for _, grant := range c.Devices {
		pool, offered := p.usage.Pool(grant.Resource)
		mayMove := func(device ledger.Device) bool { return p.stays == nil || !p.stays(grant.Resource, device) }
		switch {
		case !offered || len(pool.Buses) == 0:
		case slices.ContainsFunc(grant.Devices, mayMove):
			p.open = append(p.open, grant.Resource)
		default:
			p.settled = append(p.settled, grant.Resource)
		}
	}
	for len(p.open) > 0 {
		leader, follower := p.closest()
		if leader == nil {
			return
		}
		p.matchSurplus(leader.side, follower.side)
		p.matchSurplus(follower.side, leader.side)
		p.settle(leader)
		p.settle(follower)
	}
}

// closest returns the best next two resources, matched, or nil if no two have a bridge in common.
func (p *run) closest() (leader, follower *partner) {
	most := 0
	all := slices.Concat(p.settled, p.open)
	for i, first := range all {
		for _, second := range all[max(i+1, len(p.settled)):] {
			a, b := p.partner(first), p.partner(second)
			if a == nil || b == nil {
				return leader, follower
			}
			if closeness := p.match(a.side, b.side); closeness > most {
				leader, follower, most = a, b, closeness
			}
		}
	}
	return leader, follower
}

// A partner is a side, and the means to act on its choice.
type partner struct {
	*side

	name    v1.ResourceName
	chooser chooser
	kept    []string
}

// partner returns nil if there is no time left.
func (p *run) partner(name v1.ResourceName) *partner {
	r := &partner{side: &side{}, name: name}
	if name == outside {
		for _, device := range p.pod.Containers[p.index].Outside {
			r.keep(device.PCI.Bridge())
		}
		return r
	}
	pool, _ := p.usage.Pool(name)
	if !p.spend(p.resourceCost(pool)) {
		return nil
	}
	r.inventory = pool.Inventory
	r.chooser = newChooser(p.pod, p.index, pool)
	r.open = r.chooser.takeable()
	isSettled := slices.Contains(p.settled, name)
	for _, device := range r.chooser.grant.Devices {
		at, listed := pool.Position(device.ID)
		if listed && !isSettled && !r.chooser.mustKeep(device) && (p.stays == nil || !p.stays(name, device)) {
			r.choices++
			continue
		}
		r.keep(device.PCI.Bridge())
		r.kept = append(r.kept, device.ID)
		if listed {
			bitset.Remove(&r.open, at)
		}
	}
	r.groups = slices.Grow(r.groups, len(pool.Buses))
	for _, bus := range pool.Buses {
		if g := (group{bridge: bus.Bridge, positions: bus.Positions}); r.has(&g) {
			r.groups = append(r.groups, g)
		}
	}
	return r
}

func (p *run) resourceCost(pool ledger.DevicePool) int {
	steps := 50 + len(pool.Devices)/8 + len(pool.Groups) + 2*len(p.pod.Containers)
	for i := range p.pod.Containers {
		if grant := p.pod.Containers[i].Grant(pool.Resource); grant != nil {
			steps += 40 * len(grant.Devices)
		}
	}
	return steps
}

func (p *run) settle(r *partner) {
	if at := slices.Index(p.open, r.name); at >= 0 {
		r.chooser.prefer(p.pod, append(r.kept, r.chosen...))
		p.open = slices.Delete(p.open, at, at+1)
		p.settled = append(p.settled, r.name)
	}
}

// pairWithinPod has an init container choose again among the devices that it can reuse.
// Nobody else's change by that.
func (p *run) pairWithinPod() {
	c := &p.pod.Containers[p.index]
	var lent ledger.Usage
	for _, grant := range c.Devices {
		pool, offered := p.usage.Pool(grant.Resource)
		if offered && p.spend(p.resourceCost(pool)) {
			pool.Held = pool.Healthy.Minus(p.lendable(pool))
			lent.Devices = append(lent.Devices, pool)
		}
	}
	alone := &run{pod: &ledger.Pod{Containers: []ledger.Container{*c}}, usage: lent, stays: p.stays, spent: p.spent}
	alone.pair()
	*c = alone.pod.Containers[0]
	p.spent = alone.spent
}

// lendable returns the devices of the sidecars and apps that do not run beside the container.
func (p *run) lendable(pool ledger.DevicePool) (devices topology.Set) {
	for j := range p.pod.Containers {
		other := &p.pod.Containers[j]
		grant := other.Grant(pool.Resource)
		if grant != nil && other.Kind != ledger.Init && !p.pod.RunTogether(p.index, j) {
			devices = devices.Union(pool.Positions(grant.Devices))
		}
	}
	return devices
}
