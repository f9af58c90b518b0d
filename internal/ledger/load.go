package ledger

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/checkpoint"
)

// Recovery is what was wrong with the stored state. The zero value means nothing.
type Recovery struct {
	// TornBytes were dropped from the checkpoint's end. A crash cut them short before they were acknowledged.
	TornBytes int
	// Damage says what may be lost, and what was done about it.
	Damage []string
	// SetAside is the path of the copy of a damaged checkpoint.
	SetAside string
}

// Inspect reads a state folder without locking or changing it, so it is safe beside a running node.
// Phases and what is allocatable are not stored: every pod is Active, and nothing is allocatable.
func Inspect(dir string) (*Snapshot, Recovery, error) {
	contents, err := checkpoint.Read(dir)
	if err != nil {
		return nil, Recovery{}, err
	}
	tx := &Tx{Snapshot: &Snapshot{revision: 1}}
	return tx.Snapshot, tx.load(contents), nil
}

// load keeps all that can be made sense of.
func (tx *Tx) load(contents checkpoint.Contents) Recovery {
	type stored struct {
		pod    *Pod
		record int
	}
	recovery, pods := Recovery{TornBytes: contents.TornBytes, Damage: contents.Damage}, map[types.UID]stored{}
	claims := map[types.UID]*Claim{}
	for i, record := range contents.Records {
		var e entry
		if err := json.Unmarshal(record, &e); err != nil || slices.Contains(e.Put, nil) || slices.Contains(e.Claims, nil) {
			recovery.Damage = append(recovery.Damage, fmt.Sprintf("left out: a malformed record, %.60q", record))
			continue
		}
		for _, resource := range e.Offered {
			tx.SetInventory(&Inventory{Resource: resource})
		}
		for _, resource := range e.Withdrawn {
			tx.removePool(resource)
		}
		for _, uid := range e.Free {
			delete(pods, uid)
		}
		for _, pod := range e.Put {
			pods[pod.UID] = stored{pod, i}
		}
		for _, uid := range e.Unprepared {
			delete(claims, uid)
		}
		for _, claim := range e.Claims {
			claims[claim.UID] = claim
		}
		if e.Incomplete != nil {
			tx.incomplete = *e.Incomplete
		}
		if e.Cpusets != nil {
			tx.unpinning = e.Cpusets.isOutdatedOn(tx.allocatable)
			tx.widened = e.Cpusets.Widened
		}
	}
	inOrder := make([]*Pod, 0, len(pods))
	for _, s := range slices.SortedFunc(maps.Values(pods), func(a, b stored) int {
		return cmp.Or(cmp.Compare(a.record, b.record), cmp.Compare(a.pod.UID, b.pod.UID))
	}) {
		inOrder = append(inOrder, s.pod)
	}
	recovery.Damage = append(recovery.Damage, tx.Restore(inOrder)...)
	byUID := slices.SortedFunc(maps.Values(claims), func(a, b *Claim) int { return cmp.Compare(a.UID, b.UID) })
	recovery.Damage = append(recovery.Damage, tx.RestoreClaims(byUID)...)
	return recovery
}
