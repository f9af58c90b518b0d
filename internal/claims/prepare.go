package claims

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
)

// Prepare makes an admitted pod a user of all its claims, durably, or of none that it did not have.
// A claim that is being torn down is first unprepared, then prepared afresh.
func (m *Manager) Prepare(ctx context.Context, manifest *v1.Pod) (err error) {
	request, err := ledger.NewPod(manifest)
	if err != nil || m.config.Claims == nil {
		return err
	}
	defer m.count("PrepareResources", time.Now(), &err)
	if len(podspec.Claims(manifest)) == 0 {
		return nil
	}
	wanted, err := m.resolve(ctx, manifest)
	if err != nil {
		return err
	}
	j := joining{Manager: m, request: request, wanted: wanted}
	if err = j.run(ctx); err != nil {
		j.undo(ctx)
	}
	return err
}

// joining is one call that takes a pod into its claims.
type joining struct {
	*Manager
	request *ledger.Pod
	wanted  []*ledger.Claim

	// What the last decision left to do. If neither has any claim, the pod is ready.
	toPrepare []*ledger.Claim
	inTheWay  []types.UID
}

func (j *joining) run(ctx context.Context) error {
	for len(j.wanted) > 0 {
		err := j.change(ctx, "join", j.decide, j.finish)
		switch {
		case err != nil:
		case len(j.inTheWay) > 0:
			err = j.tearDown(ctx, func(c *ledger.Claim) bool { return slices.Contains(j.inTheWay, c.UID) })
		case len(j.toPrepare) > 0:
			err = j.perform(ctx, prepareCall, j.toPrepare)
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// decide joins all the claims in one step, so that two pods never wait for each other.
func (j *joining) decide(s *ledger.Snapshot) (swaps []swap, err error) {
	j.toPrepare, j.inTheWay = nil, nil
	if err := s.Accepts(j.request.UID); err != nil {
		return nil, err
	}
	if j.inTheWay, err = predecessors(s, j.wanted); err != nil || len(j.inTheWay) > 0 {
		return nil, err
	}
	news := !sameRefs(s.Pod(j.request.UID), j.request)
	for _, want := range j.wanted {
		var next *ledger.Claim
		read := s.Claim(want.UID)
		if read != nil {
			next = read.Clone()
		} else {
			next = s.WithLostUsers(want)
		}
		if next.Busy {
			return nil, errBusy
		}
		if next.User(j.request.UID) == nil {
			next.Users = append(next.Users, ledger.ClaimUser{Pod: j.request.UID})
		}
		if next.Busy = !next.Confirmed; next.Busy {
			j.toPrepare = append(j.toPrepare, next)
		}
		swaps, news = append(swaps, swap{read, next}), news || next.Busy || !next.User(j.request.UID).Ready
	}
	// A driver that is known to be away is not worth a record, which it would have to come back to undo.
	for driver := range prepareCall.batches(j.toPrepare) {
		if j.instance(driver) == nil {
			return nil, fmt.Errorf("driver %s: %w", driver, dra.ErrNoDriver)
		}
	}
	if !news {
		return nil, nil
	}
	for _, s := range swaps {
		user := s.next.User(j.request.UID)
		user.Ready = user.Ready || len(j.toPrepare) == 0
	}
	return swaps, nil
}

// predecessors returns the claims that must be torn down before the wanted ones can be prepared.
func predecessors(s *ledger.Snapshot, wanted []*ledger.Claim) (inTheWay []types.UID, err error) {
	for _, held := range s.Claims() {
		for _, want := range wanted {
			switch {
			case held.UID != want.UID && (held.Namespace != want.Namespace || held.Name != want.Name):
			case held.Phase == ledger.ClaimUnpreparing:
				inTheWay = append(inTheWay, held.UID)
			case held.UID != want.UID || held.Allocation != nil && !slices.Equal(held.Allocation, want.Allocation):
				return nil, fmt.Errorf("claim %v (UID %s): %w (UID %s, pod %s)", want, want.UID, dra.ErrReplaced, held.UID, held.Users[0].Pod)
			}
		}
	}
	return inTheWay, nil
}

func sameRefs(pod, request *ledger.Pod) bool {
	return !slices.ContainsFunc(request.Containers, func(c ledger.Container) bool {
		held := pod.Container(c.Name)
		return held != nil && !slices.Equal(held.Claims, c.Claims)
	})
}

// finish makes the step durable: before a driver is called, and before the pod is told that it is ready.
func (j *joining) finish(tx *ledger.Tx) error {
	if err := tx.Accepts(j.request.UID); err != nil {
		return err
	}
	tx.Sync()
	// A claim's name can be missing from the manifest that was admitted.
	if pod := tx.Pod(j.request.UID); !sameRefs(pod, j.request) {
		pod = pod.Clone()
		for _, c := range j.request.Containers {
			if held := pod.Container(c.Name); held != nil {
				held.Claims = c.Claims
			}
		}
		return tx.Amend(pod)
	}
	return nil
}

// prepared keeps the devices of the drivers that succeeded.
func (m *Manager) prepared(claim *ledger.Claim, byDriver map[string]outcome) *ledger.Claim {
	failed := false
	for i, driver := range claim.Drivers {
		if o, called := byDriver[driver.Name]; o.err != nil {
			failed = true
		} else if called {
			claim.Drivers[i].Devices = o.devices
		}
	}
	// If its users have left meanwhile, the teardown goes ahead.
	if !failed && claim.Phase != ledger.ClaimUnpreparing {
		claim.Phase, claim.Confirmed = ledger.ClaimPrepared, true
		claim.BootID = m.config.BootID
	}
	return claim
}

// undo leaves the claims that the pod was not yet ready to use, and unprepares those that nobody
// else needs. What fails here is Run's to finish.
func (j *joining) undo(ctx context.Context) {
	uid, left := j.request.UID, false
	err := j.change(context.WithoutCancel(ctx), "leave", func(s *ledger.Snapshot) (swaps []swap, _ error) {
		for _, claim := range s.ClaimsOf(uid) {
			if user := claim.User(uid); user != nil && !user.Ready {
				swaps = append(swaps, swap{claim, claim.Without(uid)})
			}
		}
		left = len(swaps) > 0
		return swaps, nil
	}, nil)
	if err == nil && left {
		_ = j.Unprepare(ctx, uid)
	}
}
