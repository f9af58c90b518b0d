package planner

import (
	"slices"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
)

// HintAnnotation is where an admission looks for the result of [View.Hint], on a node with Config.FollowHints.
// If that place is taken, or the pod's policy forbids it, the node plans afresh.
const HintAnnotation = podspec.HintAnnotation

// Hint returns the annotation's value that gets this pod its grant whenever that is free, whatever else the node
// holds by then. It is empty if the node follows no hints, and for split memory.
func (v *View) Hint(grant Grant) string {
	if grant.pod == nil {
		return ""
	}
	return placement.View(*v).Hint(grant.pod)
}

// FollowsHint reports whether the grant is just what the pod's [HintAnnotation] says.
func (g Grant) FollowsHint() bool { return g.pod != nil && g.pod.HintOutcome == ledger.HintFollowed }

// ForScheduling returns what a scheduler needs of the view, which changes only when the room on the node does.
// Of each pod it has the UID, and the sum of what it holds and of its shared-local requests.
// It lacks the pods that ask for nothing.
func (v *View) ForScheduling() (*View, error) {
	s := v.Snapshot()
	parts := ledger.Parts{Incomplete: s.Incomplete()}
	for _, pool := range s.Usage().Devices {
		parts.Inventories = append(parts.Inventories, pool.Inventory)
	}
	asks := func(c ledger.Container) bool { return !c.Demand.IsZero() || len(c.Outside) > 0 }
	for _, pod := range s.Pods() {
		if pod.Partial || pod.PodLevel != nil || !pod.HoldsNothing() || slices.ContainsFunc(pod.Containers, asks) {
			parts.Pods = append(parts.Pods, &ledger.Pod{UID: pod.UID, Containers: sumOf(pod, s.Allocatable())})
			parts.Presences = append(parts.Presences, ledger.Presence{Phase: v.phaseForScheduling(pod)})
		}
	}
	return v.Assemble(parts)
}

// phaseForScheduling is Admitting only for a pod that has its devices from the kubelet, and no place from the agent yet.
func (v *View) phaseForScheduling(pod *ledger.Pod) ledger.Phase {
	if pod.Phase() == ledger.Admitting && v.Config().KubeletDevices.Policy != "" {
		return ledger.Admitting
	}
	return ledger.Active
}

// sumOf adds a container that holds nothing, which stands for those in a shared pool that can run out.
func sumOf(pod *ledger.Pod, allocatable ledger.Allocatable) []ledger.Container {
	containers := append(ledger.Sum(pod, ledger.MaxDevices), ledger.SumOfLocalRequests(pod)...)
	if allocatable.SharedPool.Within(allocatable.CPUs) && placement.UsesSharedPool(pod) {
		containers = append(containers, ledger.Container{Name: "shared", Kind: ledger.App})
	}
	return containers
}

// OnStockKubelet is for a view that has been assembled from a stock kubelet's podresources. It sets
// Config.StockKubelet, and adds what plain init containers are likely to hold, which that service does not show.
// The estimate is best when a pod is new, so pass the last result, if there is one.
func (v *View) OnStockKubelet(last *View) (*View, error) {
	config := v.Config()
	config.StockKubelet = true
	config.FollowHints = false
	config.AlignClaims = false
	config.Classes = class.Config{}
	p, err := placement.New(config)
	if err != nil {
		return nil, err
	}
	var before *ledger.Snapshot
	if last != nil {
		before = last.Snapshot()
	}
	return new(View(p.At(p.At(v.Snapshot()).WithUnseen(before)))), nil
}
