package diagnosis

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/berth/berth/internal/cli/explain"
	"github.com/berth/berth/internal/cli/totals"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/scheduler"
	"github.com/berth/berth/scheduler/internal/simulate"
)

// A refusal is one node's verdict on a pod, with how far the node is from taking it.
type refusal struct {
	simulate.Verdict

	// isTooSmall is set if even the empty node would refuse the pod.
	isTooSmall bool
	// brokenRules counts the obstacles that are not about room.
	brokenRules int
	// lack is the share of the pod's request that is missing, of the resource of which most is.
	lack float64
}

func newRefusal(ctx context.Context, verdict simulate.Verdict) *refusal {
	r := &refusal{Verdict: verdict}
	for _, obstacle := range r.Obstacles {
		switch obstacle.Plugin {
		case names.NodeResourcesFit:
			for _, short := range r.Insufficient {
				r.isTooSmall = r.isTooSmall || short.Unresolvable
				r.lack = max(r.lack, shareMissing(short.Requested, short.Capacity-short.Used))
			}
		case scheduler.Name:
			r.measurePlanner(ctx)
		case names.DynamicResources:
			r.lack = 1
		default:
			r.brokenRules++
		}
	}
	return r
}

func shareMissing(requested, free int64) float64 {
	return float64(max(requested-max(free, 0), 0)) / float64(max(requested, 1))
}

// measurePlanner takes the NUMA node that lacks least.
func (r *refusal) measurePlanner(ctx context.Context) {
	if r.Request == nil {
		r.brokenRules++
		return
	}
	verdict, err := r.View.FitRequest(ctx, r.Request)
	if err != nil || verdict.Refusal == nil {
		return
	}
	r.isTooSmall = r.isTooSmall || !verdict.EverFits
	byNode := map[int]float64{}
	for _, short := range append([]ledger.Shortfall{verdict.Refusal.Shortfall}, verdict.Refusal.Alongside...) {
		for _, free := range short.Free {
			byNode[free.Node] = max(byNode[free.Node], shareMissing(short.Requested, free.Quantity))
		}
	}
	if len(byNode) > 0 {
		r.lack = max(r.lack, slices.Min(slices.Collect(maps.Values(byNode))))
	}
}

func (r *refusal) near() Near {
	near := Near{Node: r.Info.Node().Name}
	for _, obstacle := range r.Obstacles {
		switch obstacle.Plugin {
		case names.NodeResourcesFit:
			near.Obstacles = append(near.Obstacles, r.lackOfTotals()...)
		case scheduler.Name:
			near.Obstacles = append(near.Obstacles, r.lackOfPlace(reasonOf(r.Verdict, obstacle)))
		default:
			near.Obstacles = append(near.Obstacles, Obstacle{reasonOf(r.Verdict, obstacle), r.remediesFor(obstacle.Plugin)})
		}
	}
	return near
}

func (r *refusal) lackOfTotals() (obstacles []Obstacle) {
	for _, short := range r.Insufficient {
		name := short.ResourceName
		free := max(short.Capacity-short.Used, 0)
		amount := func(n int64) string { return totals.Quantity(name, n).String() }
		o := Obstacle{Reason: fmt.Sprintf("%s: %s requested, and the node has only %s", name, amount(short.Requested), amount(short.Capacity))}
		if !short.Unresolvable {
			o.Reason = fmt.Sprintf("%s: %s requested, %s of %s free", name, amount(short.Requested), amount(free), amount(short.Capacity))
			missing := short.Requested + short.Used - short.Capacity
			o.Remedies = []string{fmt.Sprintf("deleting or moving pods there that request %s of %s", amount(missing), name)}
		}
		if free > 0 {
			o.Remedies = append(o.Remedies, fmt.Sprintf("a request for %s of %s", amount(free), name))
		}
		obstacles = append(obstacles, o)
	}
	return obstacles
}

// lackOfPlace has the planner's own refusal, which says what each NUMA node has free.
func (r *refusal) lackOfPlace(reason string) Obstacle {
	if r.Request == nil {
		return Obstacle{reason, []string{"a usable view: berth doctor on the node says what is wrong"}}
	}
	refusal, inTheWay, remedies := explain.Remedies(r.View, r.Request)
	if refusal == nil {
		return Obstacle{Reason: reason}
	}
	if inTheWay != nil {
		remedies = slices.Insert(remedies, 0, "deleting or moving "+strings.Join(r.namesOf(inTheWay), " and "))
	}
	return Obstacle{refusal.Error(), remedies}
}

func (r *refusal) namesOf(entries []*ledger.Pod) (podNames []string) {
	for _, entry := range entries {
		name := "the pod with the UID " + string(entry.UID)
		for _, info := range r.Info.GetPods() {
			if pod := info.GetPod(); podspec.RuntimeUID(pod) == entry.UID {
				name = pod.Namespace + "/" + pod.Name
			}
		}
		podNames = append(podNames, name)
	}
	return podNames
}

func (r *refusal) remediesFor(plugin string) []string {
	node := r.Info.Node()
	switch plugin {
	case names.NodeUnschedulable:
		return []string{"uncordoning the node"}
	case names.TaintToleration:
		return []string{"a toleration of " + untolerated(r.Verdict)}
	case names.NodeAffinity:
		remedies := []string{"a nodeSelector and a node affinity that the node's labels match"}
		if missing := missingLabels(r.Pod.Spec.NodeSelector, node.Labels); missing != nil && r.Pod.Spec.Affinity == nil {
			remedies = append(remedies, "labelling the node "+strings.Join(missing, " and "))
		}
		return remedies
	case names.NodePorts:
		return []string{"another host port", "deleting or moving the pod that has the port"}
	case names.InterPodAffinity:
		return []string{"a preferred pod affinity or anti-affinity, in the place of the required one"}
	case names.PodTopologySpread:
		return []string{"whenUnsatisfiable: ScheduleAnyway"}
	case names.DynamicResources:
		return []string{"free devices there that match the pod's claims; kubectl berth top NODE shows who has them"}
	default:
		return nil
	}
}

func missingLabels(wanted, has map[string]string) (missing []string) {
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if value, isSet := has[key]; !isSet || value != wanted[key] {
			missing = append(missing, key+"="+wanted[key])
		}
	}
	return missing
}
