package ledger

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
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
	recovery := Recovery{TornBytes: contents.TornBytes, Damage: contents.Damage}
	pods := map[types.UID]*Pod{}
	recordOf := map[types.UID]int{} // the last that has the pod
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
			pods[pod.UID] = pod
			recordOf[pod.UID] = i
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
	oldestFirst := slices.SortedFunc(maps.Values(pods), func(a, b *Pod) int {
		return cmp.Or(cmp.Compare(recordOf[a.UID], recordOf[b.UID]), cmp.Compare(a.UID, b.UID))
	})
	recovery.Damage = append(recovery.Damage, tx.Restore(oldestFirst)...)
	byUID := slices.SortedFunc(maps.Values(claims), func(a, b *Claim) int { return cmp.Compare(a.UID, b.UID) })
	recovery.Damage = append(recovery.Damage, tx.RestoreClaims(byUID)...)
	return recovery
}

// An entry is one transaction as the checkpoint stores it. A snapshot is a series of them.
type entry struct {
	Offered    []v1.ResourceName `json:"offered,omitempty"`
	Withdrawn  []v1.ResourceName `json:"withdrawn,omitempty"`
	Free       []types.UID       `json:"free,omitempty"`
	Put        []*Pod            `json:"put,omitempty"`
	Unprepared []types.UID       `json:"unprepared,omitempty"`
	Claims     []*Claim          `json:"claims,omitempty"`
	// Incomplete is set when Snapshot.Incomplete changes.
	Incomplete *bool `json:"incomplete,omitempty"`
	// Cpusets is set when it changes.
	Cpusets *cpusets `json:"cpusets,omitempty"`
}

// cpusets says what the running containers' cpusets may be, for a next start under other policies.
type cpusets struct {
	Static    bool `json:"static,omitempty"`
	Unpinning bool `json:"unpinning,omitempty"`
	// Widened is as in Snapshot.
	Widened string `json:"widened,omitempty"`
}

func (s *Snapshot) cpusets() cpusets {
	return cpusets{Static: s.allocatable.StaticCPUs, Unpinning: s.unpinning, Widened: s.widened}
}

// wholeMachine names the CPUs and memory nodes of a container without limits.
func (a Allocatable) wholeMachine() string { return a.Online.String() + "/" + a.MemoryNodes.String() }

// isOutdatedOn reports whether containers without limits have to be moved on a machine, under its policies.
func (c cpusets) isOutdatedOn(a Allocatable) bool {
	return c.Unpinning || c.Static && !a.StaticCPUs || c.Widened != "" && c.Widened != a.wholeMachine()
}
