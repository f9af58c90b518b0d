package state

import (
	"slices"

	"github.com/berth/berth/topology"
)

// Limits are where a container may run. An empty set means no limit.
type Limits struct{ CPUs, Mems topology.Set }

// Equal reports whether l and m are the same.
func (l Limits) Equal(m Limits) bool { return l.CPUs.Equal(m.CPUs) && l.Mems.Equal(m.Mems) }

// Limits returns a container's own CPUs, or else its pod's pool, or else the shared pool; and its
// memory nodes. A container that the pod's entry lacks, such as an ephemeral one, has nothing of its own.
// It returns false if the container belongs in the shared pool, and that is empty.
func (s *Snapshot) Limits(pod *Pod, container string) (limits Limits, ok bool) {
	if i := slices.IndexFunc(pod.Containers, func(c Container) bool { return c.Name == container }); i >= 0 {
		if limits = (Limits{pod.Containers[i].CPUs, pod.Containers[i].Mems}); limits.CPUs.IsEmpty() {
			limits.CPUs = pod.Pool(i)
		}
		if limits.Mems.IsEmpty() && pod.PodLevel != nil {
			limits.Mems = pod.PodLevel.Mems
		}
	}
	if !limits.CPUs.IsEmpty() || !s.allocatable.StaticCPUs {
		return limits, true
	}
	limits.CPUs = s.SharedCPUs()
	return limits, !limits.CPUs.IsEmpty()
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
