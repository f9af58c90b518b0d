package diagnosis

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/scheduler/internal/simulate"
	"github.com/berth/berth/scheduler/internal/snapshot"
)

// maxNearest is how many nodes get their remedies worked out.
const maxNearest = 3

// Pending is the account of a pod without a node. The JSON names are the output of kubectl berth explain.
type Pending struct {
	// Scheduler is the one that the pod names, and Message what that has last said. It is empty if it has said nothing.
	Scheduler string `json:"scheduler"`
	Message   string `json:"message,omitempty"`
	// Nominated is the node on which a preemption is making room.
	Nominated string `json:"nominated,omitempty"`
	// Fitting are the nodes that would take the pod now.
	Fitting []string `json:"fitting,omitempty"`
	Causes  []Cause  `json:"causes,omitempty"`
	// Nearest is empty if any node fits.
	Nearest []Near `json:"nearest,omitempty"`
}

// Near is a node that nearly takes the pod. All its obstacles must go.
type Near struct {
	Node      string     `json:"node"`
	Obstacles []Obstacle `json:"obstacles"`
}

// An Obstacle is one refusal. Any one of its remedies removes it.
type Obstacle struct {
	Reason   string   `json:"reason"`
	Remedies []string `json:"remedies,omitempty"`
}

// OfPending judges the pod on every node, as berth-scheduler would.
func OfPending(ctx context.Context, cluster *snapshot.Cluster, pod *v1.Pod) (*Pending, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := simulate.Start(ctx, cluster)
	if err != nil {
		return nil, err
	}
	d, err := s.Diagnose(ctx, pod, nil)
	if err != nil {
		return nil, err
	}
	p := &Pending{Scheduler: pod.Spec.SchedulerName, Nominated: pod.Status.NominatedNodeName, Causes: CausesOf(d)}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == v1.PodScheduled {
			p.Message = condition.Message
		}
	}
	var refusing []*refusal
	for _, verdict := range d.Nodes {
		if verdict.Obstacles == nil {
			p.Fitting = append(p.Fitting, verdict.Info.Node().Name)
		} else {
			refusing = append(refusing, newRefusal(ctx, verdict))
		}
	}
	slices.Sort(p.Fitting)
	if p.Fitting == nil {
		p.Nearest = nearestOf(refusing)
	}
	return p, nil
}

// nearestOf has at most one node that breaks a rule, since the idle nodes of another team would crowd out the rest.
// It has a node that is too small only if all are.
func nearestOf(refusing []*refusal) (nearest []Near) {
	slices.SortFunc(refusing, compareDistance)
	hasBrokenRule := false
	for _, r := range refusing {
		if len(nearest) == maxNearest || r.isTooSmall && nearest != nil {
			break
		}
		if r.brokenRules == 0 || !hasBrokenRule {
			nearest = append(nearest, r.near())
		}
		hasBrokenRule = hasBrokenRule || r.brokenRules > 0
	}
	return nearest
}

// compareDistance puts first the nodes that could ever hold the pod, then those with the fewest obstacles, then those
// that only lack room, and of those the ones that lack least.
func compareDistance(a, b *refusal) int {
	if a.isTooSmall != b.isTooSmall {
		if a.isTooSmall {
			return 1
		}
		return -1
	}
	return cmp.Or(
		cmp.Compare(len(a.Obstacles), len(b.Obstacles)),
		cmp.Compare(a.brokenRules, b.brokenRules),
		cmp.Compare(a.lack, b.lack),
		cmp.Compare(a.Info.Node().Name, b.Info.Node().Name),
	)
}
