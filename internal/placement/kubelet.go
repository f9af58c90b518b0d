package placement

// A stock kubelet places a pod's containers in the order in which they start, and never looks back. What a plain
// init container gets stays the pod's. Later containers may get the same again, and until they have, they are
// aligned with it. This file has what an attempt does differently to foresee that. The differential test measures
// how well it does.

import (
	"slices"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// reusableResources are what init containers have had, and no later container has taken. They count as free.
type reusableResources struct {
	cpus    topology.Set
	devices []freeDevices
}

func (a *attempt) prepareAsKubelet() {
	a.order = a.order[:0]
	for i := range a.containers {
		if !a.containers[i].demand.IsZero() {
			a.order = append(a.order, i)
		}
	}
	a.free.reusable = &reusableResources{}
	for _, devices := range a.free.devices {
		a.free.reusable.devices = append(a.free.reusable.devices, freeDevices{Inventory: devices.Inventory})
	}
}

// afterAsKubelet is [attempt.after].
func (a *attempt) afterAsKubelet(r *request, free freeResources) freeResources {
	place := &a.planned.Containers[r.part].Assignment
	combine := topology.Set.Union
	if r.kind != ledger.Init {
		combine = topology.Set.Minus
		free = a.beside(r, free)
	} else if !place.Mems.IsEmpty() {
		free.memory = free.memory.With(ledger.Block{Nodes: place.Mems})
	}
	free.reusable = &reusableResources{
		cpus:    combine(free.reusable.cpus, place.CPUs),
		devices: a.changeDevices(free.reusable.devices, place, combine),
	}
	return free
}

// nodesOfReusable returns the nodes that a request's set must include.
func (a *attempt) nodesOfReusable(r *request, free *freeResources) (nodes topology.Set) {
	if free.reusable == nil {
		return nil
	}
	if r.demand.CPUs > 0 {
		nodes = a.layout.NodesOf(free.reusable.cpus)
	}
	for _, devices := range free.reusable.devices {
		if r.demand.Devices.Of(devices.Resource) == 0 {
			continue
		}
		for _, group := range devices.Groups {
			if bitset.CountRange(devices.free, group.From, group.To) > 0 && !group.Nodes.Intersects(nodes) {
				nodes = nodes.Union(group.Nodes)
			}
		}
	}
	return nodes.Intersect(a.layout.Nodes())
}

// lacksWholeCores is the kubelet's check for full-pcpus-only, which does not count the reusable CPUs.
func (a *attempt) lacksWholeCores(r *request, free *freeResources) bool {
	if free.reusable == nil || !a.checksIdleCores || !a.whole.demand.IsZero() {
		return false
	}
	return a.cpu.WholeCores(free.cpus.Minus(free.reusable.cpus)).Len() < r.demand.CPUs
}

// mayFailMisaligned is about best-effort without a preferred set. The kubelet then intersects one set for each
// resource, or takes all nodes if none intersect. It refuses the pod if it arrives at several nodes that serve
// memory in another set.
func (c *chooser) mayFailMisaligned() bool {
	if c.strict() || len(c.request.demand.Memory) == 0 || len(c.free.memory) == 0 {
		return false
	}
	hasWideParts := func(group ledger.MemoryGroup) bool { return group.Nodes.Len() > 2 }
	if slices.ContainsFunc(c.free.memory, hasWideParts) {
		return true
	}
	common := c.layout.Nodes()
	for _, resource := range c.query.capacities[:c.query.firstMemory] {
		for id := range c.layout.Nodes().All() {
			if resource.need.On(id) == 0 {
				common = common.Minus(bitset.Of(id))
			}
		}
	}
	memory := c.newMemoryQuery(c.request, c.free)
	memory.Needs = append(memory.Needs, c.someOf(common, 1))
	return c.search.Narrowest(&memory.Query) == nil
}
