package berth

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/state"
)

// Report is what Open or Reconfigure had to overlook or change. All of it is logged too.
type Report struct {
	// Displaced are the pods whose holdings no longer fitted the machine or the configuration.
	// Without a Runtime, the host should update their running containers before it admits another pod.
	Displaced []Displaced
	// Ignored describes reservations of CPUs and memory that the machine lacks.
	Ignored []string
	// Recovery is what was wrong with the stored state. Only Open sets it.
	state.Recovery
}

// Displaced is a pod whose holdings had to change.
type Displaced struct {
	UID             types.UID
	Namespace, Name string
	Cause           string
}

// Reconfigure follows a change of the machine or the policies while the node runs, as after CPU
// hotplug or with new reservations. It reads Machine, CPU, Memory, Alignment and
// PodLevelResourceManagers, and ignores the rest of config. Pods that no longer fit are repaired as
// at Open, and admissions in flight are planned again. An invalid config changes nothing.
func (n *Node) Reconfigure(ctx context.Context, config Config) (report Report, err error) {
	planner, err := config.planner()
	if err != nil {
		return Report{}, err
	}
	now := n.config
	now.Machine, now.CPU, now.Memory, now.Alignment = config.Machine, config.CPU, config.Memory, config.Alignment
	now.PodLevelResourceManagers = config.PodLevelResourceManagers
	err = n.store.Update(ctx, func(tx *state.Tx) error {
		for _, pod := range tx.Passing() {
			tx.Forget(pod)
		}
		tx.SetAllocatable(planner.Allocatable())
		n.plugins.FollowNodes(tx)
		tx.Flush() // a pod whose release a crash undid could otherwise displace a live one under the new limits
		if report, err = n.repair(ctx, tx, planner); err == nil {
			// A repair grants nothing, so the transaction cannot fail after this.
			n.era.Store(&era{config: now, planner: planner, since: tx.Revision(), before: n.planner()})
		}
		return err
	})
	return report, err
}

// An era is the time between two reconfigurations. It begins a moment before its first snapshot is published.
type era struct {
	config          Config
	planner, before *placement.Planner
	since           uint64 // a revision
}

// planner is for use within a transaction.
func (n *Node) planner() *placement.Planner { return n.era.Load().planner }

// view returns the present state and the planner that goes with it, without waiting.
func (n *Node) view() (*state.Snapshot, *placement.Planner) {
	for {
		switch e, s := n.era.Load(), n.Snapshot(); {
		case e != n.era.Load():
		case s.Revision() < e.since:
			return s, e.before
		default:
			return s, e.planner
		}
	}
}

func (n *Node) repair(ctx context.Context, tx *state.Tx, planner *placement.Planner) (Report, error) {
	displaced, err := planner.Repair(tx)
	if err != nil {
		return Report{}, err
	}
	if len(displaced) > 0 && n.enforcer != nil {
		tx.SetUnpinning(true)
	}
	logger, report := klog.FromContext(ctx), Report{Ignored: planner.Ignored()}
	for _, d := range displaced {
		logger.Info("Displaced a pod", "pod", d.Pod.String(), "cause", d.Cause)
		n.store.Emit(state.Event{Kind: state.PodDisplaced, Pod: d.Pod})
		report.Displaced = append(report.Displaced, Displaced{d.Pod.UID, d.Pod.Namespace, d.Pod.Name, d.Cause.Error()})
	}
	for _, note := range report.Ignored {
		logger.Info("Ignoring a reservation", "cause", note)
	}
	return report, nil
}
