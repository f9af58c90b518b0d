package claims

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/ledger"
)

// The back-off after a conflict, which means that another call has got on.
const (
	firstBackoff   = 50 * time.Microsecond
	longestBackoff = 20 * time.Millisecond
)

// stepLevel is the verbosity at which each step is logged.
const stepLevel = 5

// errBusy has a change wait until the claim's drivers have answered another call.
var errBusy = errors.New("a claim is busy")

// A swap replaces a claim, on condition that it is still as it was read.
type swap struct{ read, next *ledger.Claim }

// A decision says what to change, given one snapshot. It may be asked again.
type decision func(*ledger.Snapshot) ([]swap, error)

// change reads, decides and swaps, all the claims or none. On a conflict it reads again. If finish is
// not nil, it runs in the same transaction.
func (m *Manager) change(ctx context.Context, what string, decide decision, finish func(*ledger.Tx) error) error {
	logger := klog.FromContext(ctx).V(stepLevel)
	for backoff := firstBackoff; ctx.Err() == nil; backoff = min(2*backoff, longestBackoff) {
		changed := m.store.Changed()
		swaps, err := decide(m.store.Snapshot())
		if errors.Is(err, errBusy) {
			logger.Info("Waiting for a busy claim", "change", what)
			select {
			case <-ctx.Done():
			case <-changed:
			}
			continue
		}
		if err != nil || len(swaps) == 0 {
			return err
		}
		logger.Info("Changing claims", "change", what)
		if err := m.apply(ctx, swaps, finish); !errors.Is(err, ledger.ErrConflict) {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(backoff/2 + rand.N(backoff/2)):
		}
	}
	return context.Cause(ctx)
}

func (m *Manager) apply(ctx context.Context, swaps []swap, finish func(*ledger.Tx) error) error {
	return m.store.Update(ctx, func(tx *ledger.Tx) error {
		for _, s := range swaps {
			if err := tx.SwapClaim(s.read, s.next); err != nil {
				return err
			}
		}
		if finish != nil {
			return finish(tx)
		}
		return nil
	})
}
