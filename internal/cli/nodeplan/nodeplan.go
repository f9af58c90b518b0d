// Package nodeplan answers for one node as its kubelet would: a pod needs a place from the planner, and room in the
// node's totals.
package nodeplan

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/cli/manifests"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/cli/totals"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/podresources"
)

// A Node gains the pods that are planned on it.
type Node struct {
	view   *planner.View
	totals *totals.Totals
	// notices are shared with its copies.
	notices sets.Set[string]
}

// Empty returns a node without pods.
func Empty(view *planner.View, allocatable totals.Amounts) *Node {
	return &Node{view, totals.New(allocatable), sets.New[string]()}
}

// Running returns a node of which only the view is known.
func Running(view *planner.View) *Node {
	n := Empty(view, totals.Allocatable(view.Config()))
	if partlyKnown := n.totals.AddKnown(view.Snapshot().Pods()); partlyKnown > 0 {
		n.note("the node's totals are counted too low: its view lacks the requests of %d of its pods, "+
			"which are not wholly pinned; kubectl berth plan counts them", partlyKnown)
	}
	if len(view.Config().Memory.Reserved) == 0 {
		n.note("the node's view lacks the memory that its kubelet reserves, so 100Mi is assumed")
	}
	return n
}

func (n *Node) note(form string, args ...any) { n.notices.Insert(fmt.Sprintf(form, args...)) }

// Notices say what a reader of the plan should know.
func (n *Node) Notices() []string { return sets.List(n.notices) }

// Plan places the workloads' pods in order.
func (n *Node) Plan(ctx context.Context, workloads []*manifests.Workload) (render.Plan, error) {
	plan := render.Plan{Pods: []render.Placement{}}
	nodeNames := sets.New[string]()
	for _, w := range workloads {
		nodeNames.Insert(w.Pod.Spec.NodeName)
		replicas := w.Replicas
		if cause := keptApartBy(w.Pod); cause != "" && replicas > 1 {
			n.note("%s counts once, since its %s keeps its %d replicas on different nodes", w, cause, replicas)
			replicas = 1
		}
		notJudged := n.notJudged(w)
		for number := range replicas {
			placement, err := n.place(ctx, w, w.Replica(number), notJudged)
			if err != nil {
				return plan, err
			}
			plan.Pods = append(plan.Pods, placement)
		}
		plan.NotJudged = append(plan.NotJudged, render.NotJudged(w.String(), notJudged)...)
	}
	if nodeNames.Delete("").Len() > 1 {
		n.note("the pods are from %d nodes, and are all placed on one", nodeNames.Len())
	}
	n.noteCrowd(int64(n.view.Snapshot().Len()))
	plan.SetState(podresources.DescribeState(n.view.Snapshot()))
	return plan, nil
}

func (n *Node) noteCrowd(pods int64) {
	if _, isKnown := n.totals.Allocatable[v1.ResourcePods]; !isKnown && pods > totals.DefaultMaxPods {
		n.note("a kubelet takes %d pods by default, and its maxPods counts only with --config", totals.DefaultMaxPods)
	}
}

func (n *Node) place(ctx context.Context, w *manifests.Workload, pod *v1.Pod, notJudged []string) (render.Placement, error) {
	p := render.Placement{Namespace: pod.Namespace, Name: pod.Name, OK: true}
	if podspec.IsFinished(pod) {
		return p, nil
	}
	entry, err := n.admit(ctx, w, pod)
	if refusal, isRefused := errors.AsType[*ledger.Refusal](err); isRefused {
		p.Refuse(refusal)
		return p, nil
	}
	if err == nil {
		p.Grant(n.view.Snapshot(), entry, notJudged)
	}
	return p, err
}

// admit asks the planner first, as the kubelet asks its managers first. After an error, the node is as it was.
func (n *Node) admit(ctx context.Context, w *manifests.Workload, pod *v1.Pod) (*ledger.Pod, error) {
	requests := totals.Requests(pod)
	if missing := n.missingDevices(requests); missing != nil && n.listsDevices() {
		return nil, totals.OutOf(missing[0], pod, fmt.Sprintf("the node has no %s; it has %s", missing[0], n.deviceNames()))
	}
	view, err := n.view.With(ctx, pod)
	if err != nil {
		return nil, err
	}
	entry := view.Snapshot().Pod(pod.UID)
	if refusal := n.totals.Check(pod, requests); refusal != nil {
		refusal.Class = entry.ClassName()
		return nil, refusal
	}
	n.view = view
	n.totals.Add(requests, 1)
	n.noteSurprises(w, entry, requests)
	return entry, nil
}

func (n *Node) listsDevices() bool { return len(n.view.Snapshot().Usage().Devices) > 0 }

func (n *Node) deviceNames() (names []v1.ResourceName) {
	for _, pool := range n.view.Snapshot().Usage().Devices {
		names = append(names, pool.Resource)
	}
	return names
}

func (n *Node) missingDevices(requests totals.Amounts) (missing []v1.ResourceName) {
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if _, isListed := n.view.Snapshot().Usage().Pool(name); podspec.IsExtended(name) && !isListed {
			missing = append(missing, name)
		}
	}
	return missing
}

// notJudged returns what a workload's pods need, and the plan leaves out.
func (n *Node) notJudged(w *manifests.Workload) []string {
	if podspec.IsFinished(w.Pod) {
		return nil
	}
	parts := slices.Clone(w.NotJudged)
	for _, claim := range w.Pod.Spec.ResourceClaims {
		parts = append(parts, fmt.Sprintf("its claim %s, which kubectl berth plan can judge", claim.Name))
	}
	if n.listsDevices() {
		return parts
	}
	for _, name := range n.missingDevices(totals.Requests(w.Pod)) {
		parts = append(parts, fmt.Sprintf("its %s, since the node lists no devices; --machine can describe some", name))
	}
	return parts
}

func (n *Node) noteSurprises(w *manifests.Workload, entry *ledger.Pod, requests totals.Amounts) {
	n.notices.Insert(Surprises(w, entry, n.view.Config().PodLevelResourceManagers)...)
	if requests[v1.ResourceEphemeralStorage] > 0 {
		n.note("ephemeral-storage is not counted, since the node's disk is not known")
	}
}
