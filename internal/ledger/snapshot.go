package ledger

import (
	"cmp"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/pmap"
	"github.com/berth/berth/topology"
)

// Snapshot is the whole state at one revision. It is immutable, and safe for concurrent use.
type Snapshot struct {
	revision    uint64
	lastOrder   uint64
	incomplete  bool
	unpinning   bool
	widened     string // the whole machine as it was when the last unpinning ended, if there has been one
	allocatable Allocatable
	usage       Usage
	podIndex
	claims   pmap.Map[types.UID, *Claim]
	claimsOf pmap.Map[types.UID, []types.UID] // by pod
}

// podIndex is the pods, and all that is derived from them but the usage.
type podIndex struct {
	pods     pmap.Map[types.UID, *Pod]
	passing  pmap.Map[types.UID, *Pod]
	owners   pmap.Map[string, types.UID] // by the id of a started container
	inFormat [newestFormat + 1]int       // how many pods need each format
}

// Revision grows with every change. It starts afresh with each process.
func (s *Snapshot) Revision() uint64 { return s.revision }

// Allocatable returns what the node can give out.
func (s *Snapshot) Allocatable() Allocatable { return s.allocatable }

// SharedCPUs returns the CPUs of the containers that have none of their own.
func (s *Snapshot) SharedCPUs() topology.Set { return s.allocatable.SharedPool.Minus(s.usage.CPUs) }

// Incomplete reports whether holdings may have been lost to damage, and have not been looked for since.
func (s *Snapshot) Incomplete() bool { return s.incomplete }

// Unpinning reports whether limits have been lifted, by a repair or a change to the CPU policy none,
// and running containers may still be confined to them, or to a machine that has changed since. It is stored.
func (s *Snapshot) Unpinning() bool { return s.unpinning }

// Usage returns what is held, reservations and terminating pods included.
func (s *Snapshot) Usage() Usage { return s.usage }

// Len returns the number of pods, in any phase.
func (s *Snapshot) Len() int { return s.pods.Len() }

// Pod returns a pod in any phase, or nil.
func (s *Snapshot) Pod(uid types.UID) *Pod {
	pod, _ := s.pods.Get(uid)
	return pod
}

// Pods returns the pods of every phase, in the order of their admission.
func (s *Snapshot) Pods() []*Pod { return inOrder(s.pods.Values(), s.pods.Len()) }

// Passing returns the admitting and terminating pods, whose holdings may soon be free.
func (s *Snapshot) Passing() []*Pod { return inOrder(s.passing.Values(), s.passing.Len()) }

// Find returns the earliest admitted pod that matches, or nil.
func (s *Snapshot) Find(matches func(*Pod) bool) (found *Pod) {
	for pod := range s.pods.Values() {
		if (found == nil || pod.Order < found.Order) && matches(pod) {
			found = pod
		}
	}
	return found
}

func inOrder(pods iter.Seq[*Pod], count int) []*Pod {
	list := slices.AppendSeq(make([]*Pod, 0, count), pods)
	slices.SortFunc(list, func(a, b *Pod) int { return cmp.Compare(a.Order, b.Order) })
	return list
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
