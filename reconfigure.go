package berth

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// Report is what Open or Reconfigure had to overlook or change. All of it is logged too.
type Report struct {
	// Displaced are the pods whose holdings no longer fitted the machine or the configuration, and
	// those that had been unpinned for that reason and are pinned again.
	// Without a Runtime, the host should update their running containers before it admits another pod.
	Displaced []Displaced
	// Ignored describes reservations of CPUs and memory that the machine lacks.
	Ignored []string
	// Recovery is what was wrong with the stored state. Only Open sets it.
	ledger.Recovery
}

// Displaced is a pod whose holdings had to change.
type Displaced struct {
	UID             types.UID
	Namespace, Name string
	Cause           string
}

// Reconfigure follows a change of the machine or the policies while the node runs, as after CPU
// hotplug or with new reservations. It reads Machine, CPU, Memory, Alignment and
// PodLevelResourceManagers, and ignores the rest of config; for classes, see SetClasses. Pods that no longer
// fit are repaired as at Open, and admissions in flight are planned again. An invalid config changes nothing.
func (n *Node) Reconfigure(ctx context.Context, config Config) (report Report, err error) {
	return n.reconfigure(ctx, func(now *Config) {
		now.Machine = config.Machine
		now.CPU = config.CPU
		now.Memory = config.Memory
		now.Alignment = config.Alignment
		now.PodLevelResourceManagers = config.PodLevelResourceManagers
	})
}

// reconfigure builds the planner outside the ledger's turn, since that takes long on a large machine.
func (n *Node) reconfigure(ctx context.Context, change func(*Config)) (report Report, err error) {
	select {
	case n.configTurn <- struct{}{}:
		defer func() { <-n.configTurn }()
	case <-ctx.Done():
		return Report{}, context.Cause(ctx)
	}
	now := n.Config()
	change(&now)
	planner, err := now.planner()
	if err != nil {
		return Report{}, err
	}
	err = n.store.Update(ctx, func(tx *ledger.Tx) error {
		for _, pod := range tx.Passing() {
			tx.Forget(pod)
		}
		tx.SetAllocatable(planner.Allocatable())
		n.plugins.FollowNodes(tx)
		tx.Flush() // a pod whose release a crash undid could otherwise displace a live one under the new limits
		report, err = n.repair(ctx, tx, planner)
		if err != nil {
			return err
		}
		// A repair needs no successful write, so the transaction cannot fail after this.
		n.active.Store(&activeConfig{config: now, planner: planner, previous: n.viewIn(tx).Planner(), since: tx.Revision()})
		return nil
	})
	return report, err
}

func (n *Node) repair(ctx context.Context, tx *ledger.Tx, planner *placement.Planner) (Report, error) {
	displaced, err := planner.Repair(tx)
	if err != nil {
		return Report{}, err
	}
	logger := klog.FromContext(ctx)
	report := Report{Ignored: planner.Ignored()}
	for _, d := range displaced {
		cause := "there is room to pin it again"
		if d.Cause != nil {
			cause = d.Cause.Error()
			n.store.Emit(ledger.Event{Kind: ledger.PodDisplaced, Pod: d.Pod, Err: d.Cause})
		}
		if d.Cause != nil && n.enforcer != nil {
			tx.SetUnpinning(true)
		}
		logger.Info("Displaced a pod", "pod", d.Pod.String(), "cause", cause)
		report.Displaced = append(report.Displaced, Displaced{d.Pod.UID, d.Pod.Namespace, d.Pod.Name, cause})
	}
	for _, note := range report.Ignored {
		logger.Info("Ignoring a reservation", "cause", note)
	}
	return report, nil
}
