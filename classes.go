package berth

import (
	"context"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// SetClasses replaces the classes while the node runs. Pods keep the policies that they were admitted under,
// and admissions in flight are planned again. Invalid classes change nothing.
// Change nothing that they point to afterwards.
func (n *Node) SetClasses(ctx context.Context, classes class.Config) (Report, error) {
	return n.reconfigure(ctx, func(now *Config) { now.Classes = classes }, n.switchClasses)
}

// switchClasses needs a repair only if other CPUs count as isolated, or if the isolated ones have come free,
// which may be what an unpinned pod lacks.
func (n *Node) switchClasses(ctx context.Context, config Config, planner *placement.Planner) (Report, error) {
	before, after := n.Snapshot().Allocatable(), planner.Allocatable()
	if !before.Withheld.Within(after.Withheld) || !before.Machine.Isolated.Equals(after.Machine.Isolated) {
		return n.repair(ctx, config, planner)
	}
	return Report{Ignored: planner.Ignored()}, n.store.Update(ctx, func(tx *ledger.Tx) error {
		n.committer.Switch(tx, planner)
		tx.Flush() // the format of the checkpoint says whether there are classes
		n.active.Store(&config)
		return nil
	})
}
