// Package room works out what a node has left, from its view, its totals and its DRA devices.
package room

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/cli/totals"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/snapshot"
	"github.com/berth/berth/scheduler/internal/views"
	"github.com/berth/berth/topology"
)

// A Survey has what is the same for all of a cluster's nodes.
type Survey struct {
	DRA
	// Device is a resource or a DRA driver. If it is empty, all those with "gpu" in their names count.
	Device string
	// A GPU is stranded if it has less than these beside it.
	CPUsPerGPU, MemoryPerGPU int64
}

// A Room is one node's. The JSON names are the output of kubectl berth top.
type Room struct {
	Node     string      `json:"node"`
	View     views.State `json:"view"`
	Cordoned bool        `json:"cordoned,omitempty"`
	// Tainted is set if only pods with a toleration are scheduled there.
	Tainted bool `json:"tainted,omitempty"`
	// Totals are what the requests of all the node's pods leave of it.
	Totals Free `json:"totals"`
	// NUMANodes are those with CPUs. There are none unless the view is usable.
	NUMANodes []NUMANode `json:"numaNodes,omitempty"`
	// Largest is the largest pod that fits on one NUMA node: by its GPUs, then its CPUs, then its memory.
	Largest *Free `json:"largest,omitempty"`
	// StrandedGPUs are free, but lack CPUs or memory.
	StrandedGPUs int64 `json:"strandedGPUs"`
}

// Free has whole CPUs, bytes, and healthy devices.
type Free struct {
	CPUs   int64 `json:"cpus"`
	Memory int64 `json:"memory"`
	GPUs   int64 `json:"gpus"`
}

// A NUMANode says what can still be pinned there. CPUs and Memory are nil if the node does not pin them.
type NUMANode struct {
	ID     int    `json:"id"`
	CPUs   *int64 `json:"cpus"`
	Memory *int64 `json:"memory"`
	GPUs   int64  `json:"gpus"`

	// fromPlugins are those of the GPUs that device plugins offer.
	fromPlugins totals.Amounts
}

func (s *Survey) isGPU(name string) bool {
	if s.Device != "" {
		return name == s.Device
	}
	return strings.Contains(name, "gpu")
}

// Of surveys one node.
func (s *Survey) Of(ctx context.Context, node *snapshot.Node) Room {
	r := Room{Node: node.Name, View: node.State, Cordoned: node.Spec.Unschedulable}
	r.Tainted = slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Effect != v1.TaintEffectPreferNoSchedule })
	left := unrequested(node)
	r.Totals = Free{CPUs: left[v1.ResourceCPU] / 1000, Memory: left[v1.ResourceMemory]}
	for name, count := range left {
		if s.isGPU(string(name)) {
			r.Totals.GPUs += count
		}
	}
	if node.State == views.Usable {
		r.NUMANodes = s.numaNodesOf(node.View)
	}
	for _, device := range s.DevicesOf(node) {
		if s.isGPU(device.Driver) && device.IsFree {
			r.Totals.GPUs++
			r.addGPU(device.Nodes)
		}
	}
	r.StrandedGPUs = s.stranded(r)
	if !r.Cordoned && left[v1.ResourcePods] > 0 {
		r.Largest = s.largest(ctx, node.View, r)
	}
	return r
}

// unrequested returns what the node's pods leave of its allocatable resources.
func unrequested(node *snapshot.Node) totals.Amounts {
	left := totals.AmountsOf(node.Status.Allocatable)
	for _, pod := range node.Pods {
		for name, amount := range totals.Requests(pod) {
			left[name] = max(left[name]-amount, 0)
		}
	}
	return left
}

func (s *Survey) numaNodesOf(view *planner.View) []NUMANode {
	allocatable, usage := view.Snapshot().Allocatable(), view.Snapshot().Usage()
	var freeMemory []int64
	if perNode := allocatable.Memory.PerNode(v1.ResourceMemory); perNode != nil {
		freeMemory = usage.Memory.Free(v1.ResourceMemory, perNode)
	}
	var r Room
	for id := range allocatable.Nodes.Minus(allocatable.Layout.NodesWithoutCPUs()).All() {
		n := NUMANode{ID: id, fromPlugins: totals.Amounts{}}
		if allocatable.StaticCPUs {
			n.CPUs = new(int64(allocatable.Layout.CPUsOn(topology.NewSet(id)).Intersect(allocatable.CPUs).Minus(usage.CPUs).Len()))
		}
		if id < len(freeMemory) {
			n.Memory = &freeMemory[id]
		}
		r.NUMANodes = append(r.NUMANodes, n)
	}
	for _, pool := range usage.Devices {
		if !s.isGPU(string(pool.Resource)) {
			continue
		}
		for at := range pool.Free().All() {
			if n := r.addGPU(pool.Devices[at].Nodes); n != nil {
				n.fromPlugins[pool.Resource]++
			}
		}
	}
	return r.NUMANodes
}

// addGPU counts one for the first of its NUMA nodes that has CPUs, and returns that. It may return nil.
func (r *Room) addGPU(nodes topology.Set) *NUMANode {
	for i := range r.NUMANodes {
		if n := &r.NUMANodes[i]; nodes.Has(n.ID) {
			n.GPUs++
			return n
		}
	}
	return nil
}

// within returns what one pod can have of a NUMA node, if it must also fit the node's totals.
func (n NUMANode) within(whole Free) Free {
	return Free{
		CPUs:   min(whole.CPUs, ptr.Deref(n.CPUs, math.MaxInt64)),
		Memory: min(whole.Memory, ptr.Deref(n.Memory, math.MaxInt64)),
		GPUs:   min(whole.GPUs, n.GPUs),
	}
}

// usable returns how many of the GPUs have their share of the CPUs and the memory.
func (s *Survey) usable(f Free) int64 {
	return min(f.GPUs, f.CPUs/s.CPUsPerGPU, f.Memory/s.MemoryPerGPU)
}

// stranded judges the GPUs whose NUMA nodes are not known by the totals alone.
func (s *Survey) stranded(r Room) int64 {
	usable := r.Totals
	for _, n := range r.NUMANodes {
		free := n.within(r.Totals)
		usable.GPUs -= free.GPUs - s.usable(free)
	}
	return r.Totals.GPUs - max(s.usable(usable), 0)
}

// largest returns nil if no pod can get CPUs of its own.
func (s *Survey) largest(ctx context.Context, view *planner.View, r Room) (best *Free) {
	for _, n := range r.NUMANodes {
		if n.CPUs == nil {
			continue
		}
		free := n.within(r.Totals)
		if best != nil && free.compare(*best) <= 0 {
			continue
		}
		if free.CPUs = n.mostCPUs(ctx, view, free); free.CPUs > 0 && (best == nil || free.compare(*best) > 0) {
			best = &free
		}
	}
	return best
}

func (f Free) compare(other Free) int {
	return cmp.Or(cmp.Compare(f.GPUs, other.GPUs), cmp.Compare(f.CPUs, other.CPUs), cmp.Compare(f.Memory, other.Memory))
}

// mostCPUs asks the planner, since the policy may want whole cores, or may not let the NUMA node serve alone.
func (n NUMANode) mostCPUs(ctx context.Context, view *planner.View, free Free) int64 {
	limits := v1.ResourceList{v1.ResourceMemory: *totals.Quantity(v1.ResourceMemory, free.Memory)}
	for name, count := range n.fromPlugins {
		limits[name] = *totals.Quantity(name, count)
	}
	pod := &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Name: "largest", Resources: v1.ResourceRequirements{Limits: limits}}}}}
	pod.UID = "largest"
	for cpus := free.CPUs; cpus > 0 && free.Memory > 0; cpus-- {
		limits[v1.ResourceCPU] = *resource.NewQuantity(cpus, resource.DecimalSI)
		_, err := view.With(ctx, pod, planner.OnNode(n.ID))
		if err == nil {
			return cpus
		}
		if refusal, isRefused := errors.AsType[*ledger.Refusal](err); !isRefused || refusal.Resource != v1.ResourceCPU {
			break
		}
	}
	return 0
}
