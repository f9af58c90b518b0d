package ledger

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
)

// MaxPods is the most pods that a node may have.
const MaxPods = 20_000

// Tx builds the next snapshot. Reads through it see its own changes. A pod handed to it belongs to
// the ledger from then on. It is valid only within the call to [Store.Update].
type Tx struct {
	*Snapshot
	clock clock.PassiveClock

	changed      bool
	stored       []types.UID // pods whose entries on disk must change
	storedClaims []types.UID
	offered      []v1.ResourceName // resources that are new
	withdrawn    []v1.ResourceName
	grants       bool // the transaction fails unless it reaches the disk
	flush        bool // it is synced if that is possible
	merged       *Draft
}

// Reserve holds a planned pod's resources in memory, in the phase Admitting. It replaces an earlier
// reservation for the pod, or a stranger, and keeps their running containers.
func (tx *Tx) Reserve(pod *Pod) error {
	old := tx.Pod(pod.UID)
	switch {
	case old == nil:
		return tx.hold(pod)
	case old.IsStranger():
		tx.Free(old.UID)
	case old.Phase() != Admitting:
		return fmt.Errorf("pod %v is already admitted", old)
	}
	pod.life.runs = old.life.runs
	return tx.hold(pod)
}

// Forget drops a pod's reservation, unless that has become a grant or given way to a later one.
// If the pod has running containers, it is a stranger from then on.
func (tx *Tx) Forget(reserved *Pod) {
	pod := tx.Reservation(reserved)
	if pod == nil {
		return
	}
	tx.Free(pod.UID)
	if len(pod.life.runs) > 0 {
		stranger := &Pod{UID: pod.UID, life: life{runs: pod.life.runs}}
		stranger.life.admit(tx.clock.Now())
		_ = tx.Amend(stranger) // it holds nothing, and takes the reservation's place among the pods
	}
}

// Reservation returns the present form of an earlier reservation, or nil if that is over.
func (s *Snapshot) Reservation(reserved *Pod) *Pod {
	if pod := s.Pod(reserved.UID); pod != nil && pod.Order == reserved.Order && pod.Phase() == Admitting {
		return pod
	}
	return nil
}

// Grant gives a pod its holdings, in place of any that it had. They are on disk before the
// transaction ends; a new pod that holds nothing and relies on no class has nothing to lose, and needs no sync.
// A new or reserved pod becomes Admitted; any other keeps its phase and its running containers.
func (tx *Tx) Grant(pod *Pod) error {
	old := tx.Pod(pod.UID)
	switch {
	case old == nil:
	case old.IsTrackedOnly():
		pod.Order, pod.life = old.Order, old.life
	case old.Phase() == Admitting:
		pod.life.runs = old.life.runs
	}
	if pod.Phase() == Admitting {
		pod.life.admit(tx.clock.Now())
	}
	isFirst := old == nil || old.Phase() == Admitting || old.IsTrackedOnly()
	if !isFirst || !pod.HoldsNothing() || pod.reliesOnClass() {
		tx.grants = true
	}
	return tx.Amend(pod)
}

// Amend is Grant for a change that can be lost in a crash, and so is not synced.
func (tx *Tx) Amend(pod *Pod) error {
	tx.stored = append(tx.stored, pod.UID)
	return tx.hold(pod)
}

// Sync makes the transaction fail unless it reaches the disk.
func (tx *Tx) Sync() { tx.grants, tx.changed = true, true }

// Flush has the transaction synced if the disk allows. If it does not, the transaction still
// succeeds, and nothing is granted until it has been written.
func (tx *Tx) Flush() { tx.flush, tx.changed = true, true }

// Track adds a pod of which nothing is known but its name, and which holds nothing. It readmits a known one.
func (tx *Tx) Track(uid types.UID, name types.NamespacedName) error {
	pod := tx.Pod(uid)
	if pod != nil && pod.Phase() == Terminating {
		tx.Readmit(pod)
		pod = tx.Pod(uid)
	}
	switch {
	case pod == nil:
		pod = &Pod{UID: uid}
		pod.life.admit(tx.clock.Now())
	case pod.IsStranger() && name.Name != "":
		pod = pod.Clone()
	default:
		return nil
	}
	pod.Namespace = name.Namespace
	pod.Name = name.Name
	return tx.Amend(pod)
}

// Readmit returns a granted pod to the phase Admitted, whatever phase it is in.
func (tx *Tx) Readmit(pod *Pod) {
	if pod.Released {
		pod = tx.setReleased(pod, false)
		if !pod.HoldsNothing() {
			tx.Sync() // or the next start would free what it holds
		}
	}
	tx.live(pod, func(l *life) { l.admit(tx.clock.Now()) })
}

func (tx *Tx) setReleased(pod *Pod, released bool) *Pod {
	next := *pod
	next.Released = released
	tx.put(&next)
	tx.stored = append(tx.stored, pod.UID)
	return &next
}

// Free removes a pod at once. Unless nothing of the pod can be running, use [Tracker.Release].
func (tx *Tx) Free(uid types.UID) {
	pod := tx.Pod(uid)
	if pod == nil {
		return
	}
	if pod.Phase() != Admitting {
		tx.stored = append(tx.stored, uid)
	}
	tx.usage = tx.usage.Without(pod)
	tx.unindex(pod)
	tx.pods, tx.changed = tx.pods.Without(uid), true
}

// SetAllocatable follows a change of the machine or the configuration. Pods may then hold what is
// not allocatable, which is for the caller to mend.
func (tx *Tx) SetAllocatable(allocatable Allocatable) {
	if tx.cpusets().isOutdatedOn(allocatable) {
		tx.SetUnpinning(true)
	}
	tx.allocatable = allocatable
	tx.changed = true
}

// SetUnpinning sets [Snapshot.Unpinning]. False says that each container without limits now has the whole machine.
func (tx *Tx) SetUnpinning(unpinning bool) {
	if !unpinning {
		tx.widened = tx.allocatable.wholeMachine()
	}
	tx.unpinning = unpinning
	tx.Flush()
}

// MarkIncomplete records that there may be running pods that the ledger lacks.
func (tx *Tx) MarkIncomplete() { tx.incomplete, tx.changed = true, true }

// MarkComplete records that what damage may have lost has been looked for.
func (tx *Tx) MarkComplete() {
	for _, claim := range tx.Claims() {
		tx.setClaim(claim.UID, tx.WithLostUsers(claim))
	}
	tx.incomplete = false
	tx.Flush()
}

// hold refuses whatever would double an allocation, so that a fault in a planner is an error and
// never a wrong state.
func (tx *Tx) hold(pod *Pod) error {
	if err := pod.check(); err != nil {
		return err
	}
	if err := tx.usage.checkOffered(pod); err != nil {
		return err
	}
	if err := tx.count(pod); err != nil {
		return err
	}
	if pod.Order == 0 {
		tx.lastOrder++
		pod.Order = tx.lastOrder
	}
	tx.put(pod)
	return nil
}

// count puts a pod's holdings in the usage, in place of those of its present entry.
func (tx *Tx) count(pod *Pod) error {
	usage := tx.usage
	if old := tx.Pod(pod.UID); old != nil {
		usage = usage.Without(old)
	} else if tx.Len() >= MaxPods {
		return fmt.Errorf("the node is at its limit of %d pods", MaxPods)
	}
	usage, err := usage.With(pod)
	if err != nil {
		return err
	}
	if err := tx.allocatable.Covers(pod, usage); err != nil {
		return err
	}
	tx.usage = usage
	return nil
}

// live changes a pod's life, and frees what it held only for a container that no longer runs.
func (tx *Tx) live(pod *Pod, change func(*life)) {
	next := *pod
	next.life.runs = slices.Clone(pod.life.runs)
	change(&next.life)
	if next.Phase() == Terminating && !next.life.mayRun() {
		tx.Free(pod.UID)
		return
	}
	tx.put(&next)
	tx.handOn(&next, func(c *Container) {
		if !next.MayRun(c.Name) {
			c.Leaving = Leaving{}
		}
	})
	tx.freeInitMemory(tx.Pod(pod.UID))
}

func (tx *Tx) put(pod *Pod) {
	pod.life.changed = tx.revision
	tx.index(pod)
}

func (tx *Tx) index(pod *Pod) {
	if old := tx.Pod(pod.UID); old != nil {
		tx.unindex(old)
	}
	tx.pods, tx.changed = tx.pods.With(pod.UID, pod), true
	tx.inFormat[pod.format()]++
	if pod.isPassing() {
		tx.passing = tx.passing.With(pod.UID, pod)
	}
	for _, r := range pod.life.runs {
		if r.id != "" {
			tx.owners = tx.owners.With(r.id, pod.UID)
		}
	}
}

func (tx *Tx) unindex(pod *Pod) {
	tx.inFormat[pod.format()]--
	tx.passing = tx.passing.Without(pod.UID)
	for _, r := range pod.life.runs {
		tx.owners = tx.owners.Without(r.id)
	}
}
