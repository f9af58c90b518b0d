package clusterplan

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/berth/berth/scheduler/internal/diagnosis"
	"github.com/berth/berth/scheduler/internal/simulate"
)

// A daemon with a pod affinity is placed after the workloads. Any other is placed as soon as its node is there.
func followsOtherPods(w *workload) bool { return w.followsOthers }

func comesFirst(daemon *workload) bool { return !daemon.followsOthers }

func (r *pass) placeDaemons(ctx context.Context, node string, isDue func(*workload) bool) error {
	for _, w := range r.daemons {
		if !isDue(w) {
			continue
		}
		if err := r.placeDaemon(ctx, w, sets.New(node)); err != nil {
			return err
		}
	}
	return nil
}

// placeDaemon makes no pod if a selector or a taint keeps it off the node, as the controller makes none.
func (r *pass) placeDaemon(ctx context.Context, w *workload, node sets.Set[string]) error {
	o := r.outcomes[w]
	pod, err := r.replica(ctx, r.scheduler, w, len(o.placed)+o.refused)
	if err == nil {
		err = r.try(ctx, w, pod, node)
	}
	if !errors.Is(err, simulate.ErrUnschedulable) {
		return err
	}
	d, err := r.scheduler.Diagnose(ctx, pod, node)
	isUnwanted := func(o simulate.Obstacle) bool {
		return o.Plugin == names.NodeAffinity || o.Plugin == names.TaintToleration
	}
	if d.Nodes == nil || !slices.ContainsFunc(d.Nodes[0].Obstacles, isUnwanted) {
		o.refused++
		o.causes = diagnosis.CausesOf(d)
	}
	return err
}
