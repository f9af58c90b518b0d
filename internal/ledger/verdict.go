package ledger

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/topology"
)

// FitQuery says more about a dry run. The zero value asks about the node as it is.
type FitQuery struct {
	// Without are pods to take for gone.
	Without []types.UID
	// Candidates are NUMA nodes, each to be judged on whether it can hold the whole pod.
	Candidates []int
}

// Verdict is the answer of a dry run, in the ledger's terms. berth.Verdict describes its fields.
type Verdict struct {
	Pod        *Pod // nil if it is refused
	Refusal    *Refusal
	Nodes      topology.Set
	EverFits   bool
	Unsuitable []int
}

// Without returns the state as it would be if the pods were gone.
func (s *Snapshot) Without(uids ...types.UID) *Snapshot {
	if !slices.ContainsFunc(uids, func(uid types.UID) bool { return s.Pod(uid) != nil }) {
		return s
	}
	tx := Tx{Snapshot: new(*s)}
	for _, uid := range uids {
		tx.Free(uid)
	}
	tx.leaveClaims()
	return tx.Snapshot
}

// With returns the state as it would be if a planned pod were granted.
func (s *Snapshot) With(planned *Pod) (*Snapshot, error) {
	tx, pod := Tx{Snapshot: new(*s)}, *planned
	pod.life.phase = Admitted
	return tx.Snapshot, tx.hold(&pod)
}
