package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// ErrConflict is wrapped by the error for a change to a claim that has changed since it was read.
var ErrConflict = errors.New("changed since it was read")

// SwapClaim replaces the claim that was read, or adds one if read is nil. A nil next forgets a claim
// whose teardown is complete. It is not synced unless the transaction calls Sync or Flush.
func (tx *Tx) SwapClaim(read, next *Claim) error {
	named := cmp.Or(next, read)
	if named == nil {
		return errors.New("no claim to change")
	}
	current := tx.Claim(named.UID)
	if (current == nil) != (read == nil) || current != nil && current.revision != read.revision {
		return fmt.Errorf("claim %v: %w", named, ErrConflict)
	}
	if err := checkClaimStep(current, next); err != nil {
		return fmt.Errorf("claim %v: %w", named, err)
	}
	if next != nil {
		if err := tx.checkClaim(next); err != nil {
			return err
		}
	}
	tx.setClaim(named.UID, next)
	return nil
}

// checkClaimStep refuses the changes that would pull a claim from under a pod, or lose track of one.
func checkClaimStep(from, to *Claim) error {
	switch {
	case from == nil && to.Phase != ClaimPreparing:
		return errors.New("it must be on record before it is prepared")
	case from == nil:
		return nil
	case to == nil && from.Phase != ClaimUnpreparing:
		return errors.New("it must stay on record until it is unprepared")
	case to == nil:
		return nil
	case from.Phase == ClaimUnpreparing && to.Phase != ClaimUnpreparing:
		return errors.New("its teardown cannot be called off")
	}
	for _, was := range from.Users {
		if now := to.User(was.Pod); was.Ready && (now == nil || !now.Ready) {
			return fmt.Errorf("pod %s may be using it", was.Pod)
		}
	}
	return nil
}

func (tx *Tx) setClaim(uid types.UID, claim *Claim) {
	if old := tx.Claim(uid); old != nil {
		for _, pod := range old.Pods() {
			uids, _ := tx.claimsOf.Get(pod)
			if uids = slices.DeleteFunc(slices.Clone(uids), func(other types.UID) bool { return other == uid }); len(uids) > 0 {
				tx.claimsOf = tx.claimsOf.With(pod, uids)
			} else {
				tx.claimsOf = tx.claimsOf.Without(pod)
			}
		}
	}
	tx.storedClaims, tx.changed = append(tx.storedClaims, uid), true
	if claim == nil {
		tx.claims = tx.claims.Without(uid)
		return
	}
	claim.revision = tx.revision
	tx.claims = tx.claims.With(uid, claim)
	for _, pod := range claim.Pods() {
		uids, _ := tx.claimsOf.Get(pod)
		at, _ := slices.BinarySearch(uids, uid)
		tx.claimsOf = tx.claimsOf.With(pod, slices.Insert(slices.Clone(uids), at, uid))
	}
}

// leaveClaims ends each transaction: a pod that it has freed leaves its claims in the same record.
func (tx *Tx) leaveClaims() {
	for _, uid := range tx.stored {
		for _, claim := range tx.ClaimsOf(uid) {
			if claim.User(uid) != nil && !tx.isGranted(uid) {
				tx.setClaim(claim.UID, claim.Without(uid))
			}
		}
	}
}

// RestoreClaims adds claims that were prepared elsewhere or earlier. A user that the ledger lacks may
// still be running, so it is added as a partial pod, for a sweep to judge. It returns a note on each
// claim that it leaves out as malformed.
func (tx *Tx) RestoreClaims(claims []*Claim) (losses []string) {
	for _, claim := range claims {
		if err := claim.check(); err != nil {
			losses = append(losses, "left out: "+err.Error())
			continue
		}
		for _, user := range claim.Users {
			if !tx.isGranted(user.Pod) {
				tx.Restore([]*Pod{{UID: user.Pod, Partial: true}})
			}
		}
		tx.setClaim(claim.UID, claim)
	}
	return losses
}

// WithLostUsers returns a copy of a claim that also has as users the pods that name it, and that may be
// running on it. After damage, the record of their joining can be lost.
func (s *Snapshot) WithLostUsers(claim *Claim) *Claim {
	claim = claim.Clone()
	names := func(c Container) bool {
		return slices.ContainsFunc(c.Claims, func(ref ClaimRef) bool { return ref.Claim == claim.Name })
	}
	for _, pod := range s.Pods() {
		if pod.life.mayRun() && pod.Namespace == claim.Namespace && claim.User(pod.UID) == nil && slices.ContainsFunc(pod.Containers, names) {
			claim.Users = append(claim.Users, ClaimUser{Pod: pod.UID})
		}
	}
	if claim.Phase == ClaimUnpreparing && len(claim.Users) > 0 {
		claim.Phase, claim.LastUser = ClaimPreparing, "" // no teardown begins while the state is incomplete
	}
	return claim
}

func (s *Snapshot) isGranted(uid types.UID) bool {
	pod := s.Pod(uid)
	return pod != nil && pod.Phase() != Admitting
}

// check verifies what must hold of a claim in any ledger.
func (c *Claim) check() error {
	if c == nil || c.UID == "" {
		return errors.New("a claim has no UID")
	}
	switch c.Phase {
	case ClaimPreparing, ClaimPrepared:
		if len(c.Users) == 0 || c.LastUser != "" {
			return fmt.Errorf("claim %v is %s but not recorded for any pod, so nothing would unprepare it", c, c.Phase)
		}
	case ClaimUnpreparing:
	default:
		return fmt.Errorf("claim %v has the unknown phase %.40q", c, c.Phase)
	}
	for i, user := range c.Users {
		if c.Phase == ClaimUnpreparing || user.Ready && c.Phase != ClaimPrepared {
			return fmt.Errorf("claim %v is in use by pod %s but not prepared", c, user.Pod)
		}
		if user.Pod == "" || c.User(user.Pod) != &c.Users[i] {
			return fmt.Errorf("claim %v has an empty or repeated user", c)
		}
	}
	if c.Phase == ClaimUnpreparing && c.LastUser == "" {
		return fmt.Errorf("claim %v is being torn down, and names no last user", c)
	}
	return nil
}

func (s *Snapshot) checkClaim(c *Claim) error {
	if err := c.check(); err != nil {
		return err
	}
	for _, user := range c.Users {
		if !s.isGranted(user.Pod) {
			return fmt.Errorf("admitted pod with UID %q, a user of claim %v: %w", user.Pod, c, ErrNotFound)
		}
	}
	return nil
}

func (s *Snapshot) checkClaims() error {
	mentions := 0
	for claim := range s.claims.Values() {
		if err := s.checkClaim(claim); err != nil {
			return err
		}
		for _, pod := range claim.Pods() {
			if mentions++; !slices.Contains(s.ClaimsOf(pod), claim) {
				return fmt.Errorf("claim %v is not indexed under pod %s", claim, pod)
			}
		}
	}
	for uids := range s.claimsOf.Values() {
		mentions -= len(uids)
	}
	if mentions != 0 {
		return errors.New("a pod has a claim that is prepared but not recorded")
	}
	return nil
}
