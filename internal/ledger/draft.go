package ledger

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/checkpoint"
)

// A Draft is the pods of a ledger as they are to be under another Allocatable. It is built outside the write lock
// while the ledger goes on changing, catches up with that, and is then merged in one short transaction.
// It leaves out the reservations. It is not safe for concurrent use.
type Draft struct {
	tx Tx
	// base is the state with which it has last caught up.
	base *Snapshot
	// staged, if set, is a checkpoint that has the pods of stagedFrom.
	staged     *checkpoint.Staged
	stagedFrom Snapshot
}

// NewDraft returns a draft without pods.
func NewDraft(allocatable Allocatable) *Draft {
	return &Draft{tx: Tx{Snapshot: &Snapshot{allocatable: allocatable}}, base: &Snapshot{}}
}

// Snapshot returns the draft's pods. It shows later changes too.
func (d *Draft) Snapshot() *Snapshot { return d.tx.Snapshot }

// Pod returns one of the draft's pods, or nil.
func (d *Draft) Pod(uid types.UID) *Pod { return d.tx.Pod(uid) }

// CatchUp takes out the pods that have gone or changed since the last call. It returns the pods that the draft
// now lacks, for the caller to Put.
func (d *Draft) CatchUp(now *Snapshot) (lacking []*Pod) {
	for pod := range d.base.pods.Values() {
		if now.Pod(pod.UID) != pod {
			d.tx.Free(pod.UID)
		}
	}
	for pod := range now.pods.Values() {
		if d.base.Pod(pod.UID) != pod && pod.Phase() != Admitting {
			lacking = append(lacking, pod)
		}
	}
	d.base = now
	d.tx.revision = now.revision + 1
	d.tx.incomplete = now.incomplete
	// Devices never change hands in a draft, so it need not know which are held.
	d.tx.usage.Devices = nil
	for _, pool := range now.usage.Devices {
		d.tx.usage.Devices = append(d.tx.usage.Devices, DevicePool{Inventory: pool.Inventory})
	}
	return lacking
}

// Remove takes a pod out, so that it can be Put anew.
func (d *Draft) Remove(uid types.UID) { d.tx.Free(uid) }

// Put enters a pod as the ledger has it, or a changed copy. After an error the draft is as it was.
func (d *Draft) Put(pod *Pod) error {
	if pod != d.base.Pod(pod.UID) {
		return d.tx.Amend(pod)
	}
	if err := d.tx.count(pod); err != nil {
		return err
	}
	d.tx.index(pod)
	return nil
}

// PutUnpinned enters a copy that holds no CPUs and no memory, and so cannot clash with any pod.
func (d *Draft) PutUnpinned(pod *Pod) {
	d.tx.Free(pod.UID)
	d.tx.usage.Local = d.tx.usage.Local.With(pod)
	d.tx.put(pod)
}

// Changed returns the pods that are not as the ledger has them.
func (d *Draft) Changed() (uids []types.UID) {
	for pod := range d.tx.pods.Values() {
		if pod != d.base.Pod(pod.UID) {
			uids = append(uids, pod.UID)
		}
	}
	return uids
}

// fewPods is how many pods a transaction can write in less time than a slow plan takes.
const fewPods = 16

// Stage writes a draft that has changed many pods to the disk, so that its merge has little left to write. It takes
// no lock. Call discard once the draft is merged or given up, and before Close.
func (s *Store) Stage(d *Draft) (discard func()) {
	if len(d.Changed()) <= fewPods {
		return func() {}
	}
	records, err := encodeAll(podEntries(d.tx.Snapshot))
	if err != nil {
		return func() {} // the merge meets the same error
	}
	staged, err := s.log.Stage(d.tx.format(), records)
	if err == nil {
		d.staged = staged
		d.stagedFrom = *d.tx.Snapshot
	}
	return staged.Discard
}

// lastEntry returns what the staged checkpoint lacks of a state.
func (d *Draft) lastEntry(s *Snapshot) entry {
	e := entry{Claims: s.Claims(), Incomplete: new(s.incomplete), Cpusets: new(s.cpusets())}
	for _, pool := range s.usage.Devices {
		e.Offered = append(e.Offered, pool.Resource)
	}
	for pod := range d.stagedFrom.pods.Values() {
		if s.Pod(pod.UID) == nil {
			e.Free = append(e.Free, pod.UID)
		}
	}
	for pod := range s.pods.Values() {
		if d.stagedFrom.Pod(pod.UID) != pod {
			e.Put = append(e.Put, pod)
		}
	}
	return e
}

// Merge replaces the pods with those of a draft that has caught up with this transaction. That must have the draft's
// Allocatable, and no reservations.
func (tx *Tx) Merge(d *Draft) {
	changed := d.Changed()
	tx.stored = append(tx.stored, changed...)
	tx.merged = d
	tx.podIndex = d.tx.podIndex
	tx.usage.CPUs = d.tx.usage.CPUs
	tx.usage.Memory = d.tx.usage.Memory
	tx.usage.Local = d.tx.usage.Local
	// A full disk must not block the start. The same state is repaired again if this is never written.
	if len(changed) > 0 {
		tx.Flush()
	}
}
