package ledger

import (
	"errors"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
)

func everyClaimField() *Claim {
	return &Claim{
		UID: "claim", Namespace: "ns", Name: "gpus", Phase: ClaimPrepared, Allocation: []string{"driver/pool/g0/share"}, Users: []ClaimUser{{"uid", true}},
		Drivers: []ClaimDriver{{Name: "driver", SkipPrepare: true, SkipUnprepare: true, Devices: []ClaimDevice{{"pool", "g0", "share", []string{"big"}, []string{"a/gpu=0"}}}}},
	}
}

// withClaim returns filled's store, whose pod is the user of everyClaimField.
func withClaim(t *testing.T, config Config) *Store {
	t.Helper()
	store := filled(t, config)
	expect.NoError(t, store.Update(t.Context(), func(tx *Tx) error {
		first := everyClaimField()
		first.Phase, first.Users[0].Ready = ClaimPreparing, false
		return errors.Join(tx.SwapClaim(nil, first), tx.SwapClaim(first, everyClaimField()))
	}))
	return store
}

func TestAClaimChangesOnlyAsItWasReadAndOnlyForward(t *testing.T) {
	store := withClaim(t, Config{FS: &faultfs.FS{}})
	stale := store.Snapshot().Claim("claim")
	try := func(read, next *Claim) error {
		return store.Update(t.Context(), func(tx *Tx) error { return tx.SwapClaim(read, next) })
	}
	expect.NoError(t, try(stale, stale.Clone()))
	read := store.Snapshot().Claim("claim")
	changed := func(change func(*Claim)) *Claim {
		next := read.Clone()
		change(next)
		return next
	}
	for want, err := range map[string]error{
		"changed since it was read":   try(stale, stale.Clone()),
		"since it was read":           try(nil, read.Clone()),
		"until it is unprepared":      try(read, nil),
		"may be using it":             try(read, read.Without("uid")),
		"but not prepared":            try(read, changed(func(c *Claim) { c.Phase = ClaimPreparing })),
		"not found":                   try(read, changed(func(c *Claim) { c.Users = append(c.Users, ClaimUser{Pod: "stranger"}) })),
		"on record before it is prep": try(nil, changed(func(c *Claim) { c.UID = "other" })),
	} {
		if err == nil || !strings.Contains(err.Error(), want) || store.Snapshot().Claim("claim") != read {
			t.Errorf("got %v, want %q and no change", err, want)
		}
	}

	expect.NoError(t, store.Update(t.Context(), func(tx *Tx) error { tx.Free("uid"); return tx.Grant(pinned(t, "b", Assignment{}, "cpu=1")) }))
	read = store.Snapshot().Claim("claim")
	err := try(read, changed(func(c *Claim) { c.Phase, c.LastUser, c.Users = ClaimPreparing, "", []ClaimUser{{Pod: "b"}} }))
	if read.Phase != ClaimUnpreparing || err == nil || !strings.Contains(err.Error(), "cannot be called off") {
		t.Errorf("joining a claim that is %s: %v", read.Phase, err)
	}
}

func TestCheckFindsEachBrokenClaim(t *testing.T) {
	for want, spoil := range map[string]func(*Snapshot, *Claim){
		"in use by pod uid but not prepared": func(_ *Snapshot, c *Claim) { c.Phase = ClaimUnpreparing },
		"prepared but not recorded for any":  func(_ *Snapshot, c *Claim) { c.Users = nil },
		"is prepared but not recorded":       func(s *Snapshot, _ *Claim) { s.claims = s.claims.Without("claim") },
		"not indexed":                        func(s *Snapshot, _ *Claim) { s.claimsOf = s.claimsOf.With("uid", []types.UID{"other"}) },
		"a user of claim":                    func(_ *Snapshot, c *Claim) { c.Users[0].Pod = "gone" },
	} {
		s := withClaim(t, Config{FS: &faultfs.FS{}}).Snapshot()
		expect.NoError(t, s.Check())
		if spoil(s, s.Claim("claim")); s.Check() == nil || !strings.Contains(s.Check().Error(), want) {
			t.Errorf("got %v, want %q", s.Check(), want)
		}
	}
}

func TestAClaimKeepsAUserWhoseRecordIsLost(t *testing.T) {
	tx := &Tx{Snapshot: &Snapshot{}}
	losses := tx.RestoreClaims([]*Claim{everyClaimField(), {UID: "malformed"}})
	if expect.NoError(t, tx.Check()); len(losses) != 1 || !tx.Pod("uid").Partial || tx.Claim("claim").Phase != ClaimPrepared {
		t.Errorf("got %q and %+v", losses, tx.Claim("claim"))
	}
}
