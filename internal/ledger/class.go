package ledger

import (
	"slices"

	"github.com/berth/berth/class"
)

// noClass stands in for the class of a pod without one. It changes nothing.
var noClass class.Class

// Policy returns the pod's class, or if it has none, one in which every field is left out. Do not change it.
func (p *Pod) Policy() *class.Class {
	if p.Class == nil {
		return &noClass
	}
	return p.Class
}

// WithClass returns a manifest's entry under a class, which may be nil.
func (p *Pod) WithClass(c *class.Class) *Pod {
	if c == p.Class {
		return p
	}
	pod := new(*p)
	pod.Class = c
	if pod.Policy().CPUs != class.ExclusiveAndShared {
		return pod
	}
	pod = pod.Clone()
	if whole := pod.PodLevel; whole != nil {
		whole.Demand.CPUs = max(whole.Demand.CPUs, whole.wholeCPUs)
	}
	for i := range pod.Containers {
		c := &pod.Containers[i]
		c.Demand.CPUs = max(c.Demand.CPUs, c.wholeCPUs)
	}
	return pod
}

// reliesOnClass is false for a pod that has only the default class, and nothing for that to pin.
func (p *Pod) reliesOnClass() bool {
	asksForPlace := func(c Container) bool { return !c.Demand.IsZero() || c.Outside != nil }
	asks := p.NamedClass != "" || p.PodLevel != nil || slices.ContainsFunc(p.Containers, asksForPlace)
	return p.Class != nil && asks
}

// needsFormat2 reports whether a release that reads only format 1 would misread the pod.
func (p *Pod) needsFormat2() bool {
	isSplit := func(c Container) bool { return c.Shares != nil }
	return p.Class != nil || slices.ContainsFunc(p.Containers, isSplit) || p.PodLevel != nil && p.PodLevel.Shares != nil
}

// format returns the oldest format that can hold the state, and that keeps out a release that would ignore classes.
func (s *Snapshot) format() int {
	if s.allocatable.HasClasses || s.inFormat2 > 0 {
		return 2
	}
	return 1
}
