// Package commit enters the planner's results in the ledger, and keeps the write lock short while it does so.
package commit

import (
	"sync/atomic"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// A Committer is a ledger with the planner that goes with it. It is safe for concurrent use.
type Committer struct {
	store  *ledger.Store
	active atomic.Pointer[activePlanner]

	// noteSlow ends a plan that is made under the write lock, and sets slow. That lock guards it.
	noteSlow func(spent int) bool
	slow     bool
}

// An activePlanner is in force between two reconfigurations. It is set a moment before its first snapshot is published.
type activePlanner struct {
	planner *placement.Planner
	// previous is the planner for the snapshots before the revision since.
	previous *placement.Planner
	since    uint64
}

// New returns a committer for a store that was opened with the planner's Allocatable.
func New(store *ledger.Store, planner *placement.Planner) *Committer {
	c := &Committer{store: store}
	c.active.Store(&activePlanner{planner: planner})
	c.noteSlow = func(spent int) bool {
		c.slow = c.slow || placement.IsSlow(spent) // a plan can have several budgets
		return c.slow
	}
	return c
}

// View returns the present state with its planner. It never waits.
func (c *Committer) View() placement.View {
	for {
		active := c.active.Load()
		s := c.store.Snapshot()
		switch {
		case active != c.active.Load():
			continue
		case s.Revision() < active.since:
			return active.previous.At(s)
		default:
			return active.planner.At(s)
		}
	}
}

// ViewIn is valid only within the transaction, and shows its changes.
func (c *Committer) ViewIn(tx *ledger.Tx) placement.View {
	return c.active.Load().planner.At(tx.Snapshot)
}

// Switch puts another planner in force with the transaction, which must not fail afterwards. It drops the
// reservations, whose admissions are then planned again. Calls of Switch and Repair must not overlap.
func (c *Committer) Switch(tx *ledger.Tx, planner *placement.Planner) {
	for _, pod := range tx.Passing() {
		tx.Forget(pod)
	}
	tx.SetAllocatable(planner.Allocatable())
	c.active.Store(&activePlanner{planner: planner, previous: c.active.Load().planner, since: tx.Revision()})
}
