package ledger

import (
	"slices"

	"github.com/berth/berth/class"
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

// reliesOnClass is false for a pod that has named no class, and has nothing for its class to pin.
func (p *Pod) reliesOnClass() bool {
	asksForPlace := func(c Container) bool { return !c.Demand.IsZero() || c.Outside != nil }
	asks := p.NamedClass != "" || p.PodLevel != nil || slices.ContainsFunc(p.Containers, asksForPlace)
	return p.Class != nil && asks
}

// newestFormat has the fields of a class for quiet CPUs. Format 2 has classes and split memory.
const newestFormat = 3

// FormatOf returns the oldest format that keeps out the releases that would ignore anything in the classes.
func FormatOf(classes class.Config) int {
	format := 1
	for i := range classes.Classes {
		format = max(format, formatOfClass(&classes.Classes[i]))
	}
	return format
}

func formatOfClass(c *class.Class) int {
	if c.AsksForQuietCPUs() {
		return 3
	}
	return 2
}

// format returns the oldest format in which no release would misread the pod.
func (p *Pod) format() int {
	isSplit := func(c Container) bool { return c.Shares != nil }
	switch {
	case p.Class != nil:
		return formatOfClass(p.Class)
	case slices.ContainsFunc(p.Containers, isSplit) || p.PodLevel != nil && p.PodLevel.Shares != nil:
		return 2
	default:
		return 1
	}
}

// format returns the oldest format that suits the pods and the defined classes.
func (s *Snapshot) format() int {
	format := newestFormat
	for format > max(s.allocatable.ClassFormat, 1) && s.inFormat[format] == 0 {
		format--
	}
	return format
}
