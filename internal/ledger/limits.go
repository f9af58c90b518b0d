package ledger

import (
	"slices"

	"github.com/berth/berth/class"
	"github.com/berth/berth/topology"
)

// Limits are where a container may run. An empty set means no limit.
type Limits struct {
	CPUs, Mems topology.Set
	// Mixed is set if it has CPUs of its own beside shared ones. It can gain or lose those, and so need another
	// quota, while its cpuset stays the same.
	Mixed bool
}

// Equal reports whether l and m are the same.
func (l Limits) Equal(m Limits) bool {
	return l.CPUs.Equal(m.CPUs) && l.Mems.Equal(m.Mems) && l.Mixed == m.Mixed
}

// Limits returns a container's own CPUs, or else its pod's pool, or else the shared pool, as its class has those;
// and its memory nodes. A container that the pod's entry lacks, such as an ephemeral one, has nothing of its own.
// It returns false if the container belongs in the shared pool, and that is empty.
func (s *Snapshot) Limits(pod *Pod, container string) (limits Limits, ok bool) {
	if i := slices.IndexFunc(pod.Containers, func(c Container) bool { return c.Name == container }); i >= 0 {
		c := &pod.Containers[i]
		limits = Limits{CPUs: c.CPUs, Mems: c.Mems}
		limits.Mixed = pod.Policy().CPUs == class.ExclusiveAndShared && !c.CPUs.IsEmpty()
		if limits.CPUs.IsEmpty() {
			limits.CPUs = pod.poolNow(i)
		}
		if limits.Mems.IsEmpty() && pod.PodLevel != nil {
			limits.Mems = pod.PodLevel.Mems
		}
		limits.CPUs = limits.CPUs.Union(s.localSharedCPUs(pod.Policy().CPUs, c, limits))
	}
	if !limits.CPUs.IsEmpty() || !s.allocatable.StaticCPUs {
		return limits, true
	}
	limits.CPUs = s.SharedCPUs()
	return limits, !limits.CPUs.IsEmpty()
}

// localSharedCPUs returns those on the nodes of a container's own CPUs, or without any, of its devices and memory.
func (s *Snapshot) localSharedCPUs(way class.CPUs, c *Container, own Limits) topology.Set {
	layout := s.allocatable.Layout
	if way != class.SharedLocal && way != class.ExclusiveAndShared || !s.allocatable.StaticCPUs || layout == nil {
		return nil
	}
	if !own.CPUs.IsEmpty() && way == class.SharedLocal {
		return nil // it has kept them from before its class
	}
	nodes := layout.NodesOf(own.CPUs)
	if nodes.IsEmpty() {
		nodes = own.Mems.Union(c.nodesOfDevices())
	}
	return s.SharedCPUs().Intersect(layout.CPUsOn(nodes))
}

func (c *Container) nodesOfDevices() (nodes topology.Set) {
	for _, device := range c.Outside {
		nodes = nodes.Union(device.Nodes)
	}
	for _, grant := range c.Devices {
		for _, device := range grant.Devices {
			nodes = nodes.Union(device.Nodes)
		}
	}
	return nodes
}

// poolNow is Pool without the CPUs of a later init container that may not have finished. A sidecar
// that would have none left shares them.
func (p *Pod) poolNow(i int) topology.Set {
	pool := p.Pool(i)
	if pool.IsEmpty() {
		return nil
	}
	rest := pool
	for j, c := range p.Containers {
		if c.Kind == Init && p.RunTogether(i, j) && !p.hasFinished(j) {
			rest = rest.Minus(c.CPUs)
		}
	}
	if rest.IsEmpty() {
		return pool
	}
	return rest
}

// hasFinished reports whether an init container has made way for a later container.
func (p *Pod) hasFinished(i int) bool {
	runs := func(c Container) bool { return p.MayRun(c.Name) }
	return !runs(p.Containers[i]) && slices.ContainsFunc(p.Containers[i+1:], runs)
}

// IsExclusive reports whether a container has CPUs of its own, on which no other is to run.
func (p *Pod) IsExclusive(container string) bool {
	i := slices.IndexFunc(p.Containers, func(c Container) bool { return c.Name == container })
	if i < 0 || p.Containers[i].CPUs.IsEmpty() {
		return false
	}
	if p.Containers[i].Kind != Init {
		return true
	}
	for j, earlier := range p.Containers[:i] {
		if earlier.CPUs.IsEmpty() && p.RunTogether(i, j) && p.poolNow(j).Intersects(p.Containers[i].CPUs) {
			return false
		}
	}
	return true
}

// Run is a container that may be running.
type Run struct {
	// RunningContainer has no ID while its start is awaited.
	RunningContainer
	// Given is what it was prepared with, or nil if this process did not prepare it.
	Given *Limits
}

// Runs returns the pod's containers that have been handed to the host, or found running.
func (p *Pod) Runs() (runs []Run) {
	for _, r := range p.life.runs {
		if r.ticket == 0 {
			runs = append(runs, Run{RunningContainer{Pod: p.UID, Name: r.container, ID: r.id}, r.given})
		}
	}
	return runs
}
