package ledger

import (
	"slices"
)

// ClassName returns the name of the pod's class, or "" if it has the node's own policy.
func (p *Pod) ClassName() string {
	if p.Class == nil {
		return ""
	}
	return p.Class.Name
}

// WithWholeCPUs returns a manifest's entry in which a Guaranteed request such as 4.5 CPUs asks for 4 exclusive ones.
func (p *Pod) WithWholeCPUs() *Pod {
	pod := p.Clone()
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
