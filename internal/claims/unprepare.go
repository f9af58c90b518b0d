package claims

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/ledger"
)

// Unprepare finishes the teardown of the claims that a pod was the last to leave, or says why it cannot
// now. Run does the same unasked, until it succeeds.
func (m *Manager) Unprepare(ctx context.Context, pod types.UID) (err error) {
	defer m.count("UnprepareResources", time.Now(), &err)
	if len(m.store.Snapshot().ClaimsOf(pod)) == 0 {
		return nil
	}
	return m.tearDown(ctx, func(claim *ledger.Claim) bool { return claim.LastUser == pod })
}

// tearDown has the drivers unprepare those of the claims without users that match, and forgets them.
func (m *Manager) tearDown(ctx context.Context, matches func(*ledger.Claim) bool) error {
	var taken []*ledger.Claim
	err := m.change(ctx, "begin a teardown", func(s *ledger.Snapshot) (swaps []swap, _ error) {
		taken = nil
		for _, claim := range s.Claims() {
			if claim.Phase != ledger.ClaimUnpreparing || !matches(claim) {
				continue
			}
			if s.Incomplete() {
				return nil, errors.New("the stored state was damaged, and the claim may have users that have yet to be adopted")
			}
			if claim.Busy {
				return nil, errBusy
			}
			next := claim.Clone()
			next.Busy = true
			swaps, taken = append(swaps, swap{claim, next}), append(taken, next)
		}
		return swaps, nil
	}, func(tx *ledger.Tx) error {
		// A full disk must not keep pods from ending. If a crash then brings the claim back as
		// prepared, it is prepared again before anything starts on it.
		tx.Flush()
		return nil
	})
	if err != nil || len(taken) == 0 {
		return err
	}
	return m.perform(ctx, unprepareCall, taken)
}

// unprepared keeps the drivers that failed on record, for the next try.
func (*Manager) unprepared(claim *ledger.Claim, byDriver map[string]outcome) *ledger.Claim {
	succeeded := func(driver ledger.ClaimDriver) bool { return byDriver[driver.Name].err == nil }
	claim.Drivers = slices.DeleteFunc(claim.Drivers, succeeded)
	if len(claim.Drivers) == 0 {
		return nil
	}
	return claim
}

// tearDownRegularly gives each pod's teardown a goroutine, so that a driver that hangs holds up no other.
func (m *Manager) tearDownRegularly(ctx context.Context) {
	underWay, finished := map[types.UID]bool{}, make(chan types.UID)
	for {
		changed := m.store.Changed()
		for _, claim := range m.store.Snapshot().Claims() {
			pod := claim.LastUser
			if pod == "" || underWay[pod] {
				continue
			}
			underWay[pod] = true
			m.tasks.Go(func() {
				m.persist(ctx, func() error { return m.Unprepare(ctx, pod) }, func(err error) {
					klog.FromContext(ctx).Error(err, "Cannot unprepare a pod's claims; trying again", "podUID", pod)
				})
				select {
				case finished <- pod:
				case <-ctx.Done():
				}
			})
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case pod := <-finished:
			delete(underWay, pod)
		}
	}
}
