package clusterplan

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/cli/nodeplan"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/cli/totals"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/diagnosis"
	"github.com/berth/berth/scheduler/internal/simulate"
)

// A Result is a plan's answer. The JSON names are the output of kubectl berth plan.
type Result struct {
	Tally
	// NewNodes is how many nodes must be added. PackedNodes would do if each were filled before the next joined.
	NewNodes    int `json:"newNodes"`
	PackedNodes int `json:"packedNodes"`
	// DependsOnLuck is set if all pods have fitted, but not in another order or with other choices among equal nodes.
	DependsOnLuck bool `json:"dependsOnLuck"`

	Workloads  []Workload `json:"workloads"`
	Placements []Pod      `json:"placements"`
	// NotJudged names the objects, and the parts of pods, that the plan leaves out.
	NotJudged []string `json:"notJudged,omitempty"`
	// Notices say what else a reader should know.
	Notices []string `json:"-"`
}

// A Tally counts pods.
type Tally struct {
	Pods   int `json:"pods"`
	Placed int `json:"placed"`
	// Of the placed pods, those that have nothing of their own or are not judged are neither aligned nor misaligned.
	Aligned    int `json:"aligned"`
	Misaligned int `json:"misaligned"`
	// Nodes counts those that get any of the pods.
	Nodes int `json:"nodes"`
}

// A Workload is the result for pods that are alike.
type Workload struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Tally
	// Causes say why a pod is not placed. If nodes can be added, they are those of an empty new node.
	Causes []diagnosis.Cause `json:"causes,omitempty"`
}

// A Pod is one that is placed.
type Pod struct {
	render.Placement

	Node string `json:"node"`
}

// describe must be called before another pod is placed.
func (p *plan) describe(w *workload, pod *v1.Pod, binding simulate.Binding) Pod {
	placed := Pod{Placement: render.Placement{Namespace: pod.Namespace, Name: pod.Name, OK: true}, Node: binding.Node}
	placed.NotJudged = w.NotJudged
	if binding.IsBlind {
		placed.NotJudged = append(slices.Clip(w.NotJudged), blindly)
	}
	if totals.Requests(pod)[v1.ResourceEphemeralStorage] > 0 && p.Cluster == nil {
		p.notices.Insert("ephemeral-storage is not counted, since the nodes' disks are not known")
	}
	if binding.View == nil || binding.View.Snapshot().Pod(pod.UID) == nil {
		p.notices.Insert(nodeplan.Surprises(&w.Workload, nil, true)...)
		return placed
	}
	entry := binding.View.Snapshot().Pod(pod.UID)
	around := binding.View.Snapshot()
	if !locatesAllDevices(entry, binding.ClaimedDevices+backedDevices(pod, entry)) {
		p.notices.Insert(fmt.Sprintf("%s is not judged for alignment, since the NUMA nodes of its devices are not known", w))
		around = nil
	}
	placed.Grant(around, entry, placed.NotJudged)
	p.notices.Insert(nodeplan.Surprises(&w.Workload, entry, binding.View.Config().PodLevelResourceManagers)...)
	return placed
}

// backedDevices counts those that a pod gets from DRA for its extended resources, which its entry no longer demands.
func backedDevices(pod *v1.Pod, entry *ledger.Pod) (count int) {
	for _, c := range pod.Spec.Containers {
		for name, limit := range c.Resources.Limits {
			if podspec.IsExtended(name) && entry.Container(c.Name).Demand.Devices.Of(name) == 0 {
				count += int(limit.Value())
			}
		}
	}
	return count
}

// locatesAllDevices is false if a DRA driver does not say where a device is, or if the view lacks a plugin's devices.
func locatesAllDevices(entry *ledger.Pod, claimed int) bool {
	located := sets.New[[2]string]()
	for _, c := range entry.Containers {
		if slices.ContainsFunc(c.Demand.Devices, func(a ledger.Amount) bool { return c.Grant(a.Resource) == nil }) {
			return false
		}
		for _, device := range c.Outside {
			if !device.Nodes.IsEmpty() {
				located.Insert([2]string{device.Driver, device.ID})
			}
		}
	}
	return located.Len() >= claimed
}

const blindly = "its places on nodes without a view, where only the totals are counted"

func (p *plan) resultOf(last *pass) *Result {
	r := &Result{NewNodes: last.usedNodes(), Workloads: []Workload{}, Placements: []Pod{}, Notices: sets.List(p.notices)}
	r.NotJudged = slices.Concat(p.Input.NotJudged, p.Input.NotScheduled)
	if r.NewNodes > 0 && slices.ContainsFunc(p.NewNode.Pods, func(pod *v1.Pod) bool { return pod.Spec.ResourceClaims != nil }) {
		r.NotJudged = append(r.NotJudged, "the devices that the daemons of the new nodes claim")
	}
	for _, w := range p.workloads {
		o := last.outcomes[w]
		placed := slices.DeleteFunc(o.placed, func(pod Pod) bool { return pod.Node == last.spare })
		row := Workload{Namespace: w.Pod.Namespace, Name: w.Pod.Name, Tally: tallyOf(placed, o.refused)}
		if o.refused > 0 {
			row.Causes = o.causes
		}
		r.Workloads = append(r.Workloads, row)
		r.Placements = append(r.Placements, placed...)
		r.Pods += o.refused
		r.NotJudged = append(r.NotJudged, render.NotJudged(w.String(), w.NotJudged)...)
		if slices.ContainsFunc(placed, func(pod Pod) bool { return slices.Contains(pod.NotJudged, blindly) }) {
			r.NotJudged = append(r.NotJudged, fmt.Sprint(w, ": ", blindly))
		}
	}
	r.Tally = tallyOf(r.Placements, r.Pods)
	return r
}

func tallyOf(placed []Pod, refused int) Tally {
	t := Tally{Pods: len(placed) + refused, Placed: len(placed)}
	nodes := sets.New[string]()
	for _, pod := range placed {
		nodes.Insert(pod.Node)
		switch {
		case pod.has(planner.NUMAMisaligned):
			t.Misaligned++
		case pod.has(planner.NUMAAligned):
			t.Aligned++
		}
	}
	t.Nodes = nodes.Len()
	return t
}

func (p Pod) has(alignment planner.NUMAAlignment) bool {
	is := func(place render.Place) bool { return place.Alignment.NUMA == string(alignment) }
	return slices.ContainsFunc(p.Containers, is) || p.PodLevel != nil && is(*p.PodLevel)
}
