package commit

import (
	"context"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// maxRounds bounds how often a repair catches up with a busy node before it takes the write lock.
const maxRounds = 8

// Repair fits the pods to a planner, and switches to that. The work is done outside the write lock, while the node
// goes on under the old planner. Only the pods that change at the last moment are repaired inside. If ctx ends,
// nothing has changed. The transaction ends with finish.
func (c *Committer) Repair(
	ctx context.Context,
	planner *placement.Planner,
	finish func(*ledger.Tx, []placement.Displacement),
) error {
	repair := planner.NewRepair(func(int) bool { return ctx.Err() != nil })
	catchUp := func() {
		for range maxRounds {
			if repair.CatchUp(c.store.Snapshot()) == 0 || ctx.Err() != nil {
				return
			}
		}
	}
	catchUp()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	discard := c.store.Stage(repair.Draft())
	defer discard()
	catchUp()
	return c.store.Update(ctx, func(tx *ledger.Tx) error {
		repair.CatchUp(tx.Snapshot)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		c.Switch(tx, planner)
		finish(tx, repair.MergeInto(tx))
		return nil
	})
}
