package ledger

// A shared-local container runs on the shared CPUs of its own NUMA nodes. The ledger adds up what such containers
// request, so that the planner can leave them enough, and can tell when they are short.

import (
	"slices"

	"github.com/berth/berth/topology"
)

// MaxMilliCPUs is more than any machine has. A larger request counts as this, so that no sum overflows.
const MaxMilliCPUs = (topology.MaxCPUs + 1) * 1000

// A LocalRequest is what the shared-local containers on one set of NUMA nodes request together.
type LocalRequest struct {
	Nodes     topology.Set
	MilliCPUs int64
}

// LocalRequests are sorted by their nodes. Their methods change no operand.
type LocalRequests []LocalRequest

// WithLocalRequests returns a manifest's entry in which each container has its request for CPU.
func (p *Pod) WithLocalRequests() *Pod {
	pod := p.Clone()
	for i := range pod.Containers {
		pod.Containers[i].LocalMilliCPUs = pod.Containers[i].milliCPUs
	}
	return pod
}

// LocalNodes returns the NUMA nodes of a container's devices and pinned memory.
func (p *Pod) LocalNodes(c *Container) topology.Set { return p.pinnedMems(c).Union(c.DeviceNodes()) }

// LocalRequests returns those of the pod's sidecars and app containers that run in the shared pool.
func (p *Pod) LocalRequests() LocalRequests { return LocalRequests(nil).With(p) }

// With returns the requests with a pod's added.
func (l LocalRequests) With(pod *Pod) LocalRequests { return l.adding(pod, 1) }

// Without returns the requests without a pod's.
func (l LocalRequests) Without(pod *Pod) LocalRequests { return l.adding(pod, -1) }

func (l LocalRequests) adding(pod *Pod, sign int64) LocalRequests {
	if pod.PodLevel != nil && !pod.PodLevel.CPUs.IsEmpty() {
		return l
	}
	for i := range pod.Containers {
		c := &pod.Containers[i]
		if c.LocalMilliCPUs == 0 || c.Kind == Init || !c.CPUs.IsEmpty() {
			continue
		}
		if nodes := pod.LocalNodes(c); !nodes.IsEmpty() {
			l = l.plus(nodes, sign*c.LocalMilliCPUs)
		}
	}
	return l
}

func (l LocalRequests) plus(nodes topology.Set, milliCPUs int64) LocalRequests {
	l = slices.Clone(l)
	at, found := slices.BinarySearchFunc(l, nodes, func(r LocalRequest, nodes topology.Set) int {
		return r.Nodes.Compare(nodes)
	})
	if !found {
		l = slices.Insert(l, at, LocalRequest{Nodes: nodes})
	}
	l[at].MilliCPUs += milliCPUs
	if l[at].MilliCPUs <= 0 {
		return slices.Delete(l, at, at+1)
	}
	return l
}

func (l LocalRequests) equal(other LocalRequests) bool {
	return slices.EqualFunc(l, other, func(a, b LocalRequest) bool {
		return a.Nodes.Equal(b.Nodes) && a.MilliCPUs == b.MilliCPUs
	})
}
