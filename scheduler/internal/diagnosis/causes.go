// Package diagnosis says why a pod has no node and what would get it one, or where it is if it has one.
package diagnosis

import (
	"cmp"
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/berth/berth/scheduler/internal/simulate"
)

// A Cause keeps a pod off some nodes. The JSON names are the output of kubectl berth.
type Cause struct {
	Reason string `json:"reason"`
	// Nodes is empty for a cause that is about none of the cluster's nodes.
	Nodes []string `json:"nodes,omitempty"`
}

// CausesOf groups the nodes by their first obstacles, as the scheduler does. The largest group is first.
func CausesOf(d simulate.Diagnosis) []Cause {
	if d.General != "" {
		return []Cause{{Reason: d.General}}
	}
	if d.Nodes == nil {
		return []Cause{{Reason: "the cluster has no nodes"}}
	}
	byReason := map[string][]string{}
	for _, verdict := range d.Nodes {
		if verdict.Obstacles != nil {
			reason := reasonOf(verdict, verdict.Obstacles[0])
			byReason[reason] = append(byReason[reason], verdict.Info.Node().Name)
		}
	}
	var causes []Cause
	for reason, nodes := range byReason {
		slices.Sort(nodes)
		causes = append(causes, Cause{reason, nodes})
	}
	slices.SortFunc(causes, func(a, b Cause) int {
		return cmp.Or(cmp.Compare(len(b.Nodes), len(a.Nodes)), cmp.Compare(a.Reason, b.Reason))
	})
	return causes
}

// CausesOnEmptyNode says in full why the one node of a diagnosis, which has no pods but daemons, refuses a pod.
func CausesOnEmptyNode(ctx context.Context, d simulate.Diagnosis) (causes []Cause) {
	if d.General != "" {
		return CausesOf(d)
	}
	for _, obstacle := range newRefusal(ctx, d.Nodes[0]).near().Obstacles {
		causes = append(causes, Cause{Reason: "on an empty new node: " + obstacle.Reason})
	}
	return causes
}

// reasonOf drops the subject, which the scheduler puts after a count. It names the taints, which the scheduler hides
// from those who may not read nodes.
func reasonOf(verdict simulate.Verdict, obstacle simulate.Obstacle) string {
	if obstacle.Plugin == names.TaintToleration {
		return "the pod does not tolerate the taint " + untolerated(verdict)
	}
	return strings.TrimPrefix(obstacle.Reason, "node(s) ")
}

func untolerated(verdict simulate.Verdict) string {
	var taints []string
	for _, taint := range verdict.Info.Node().Spec.Taints {
		isTolerated := corev1helpers.TolerationsTolerateTaint(klog.Background(), verdict.Pod.Spec.Tolerations, &taint, true)
		if taint.Effect != v1.TaintEffectPreferNoSchedule && !isTolerated {
			taints = append(taints, taint.ToString())
		}
	}
	return strings.Join(taints, " and ")
}
