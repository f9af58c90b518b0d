package placement

// A repair follows a change of the machine or the policies. Each pod that no longer fits first keeps what is
// still there, so that none takes another's. Then each gets replacements, in the order of admission. One that
// cannot have them lets go of the CPUs that it had left, which can be just what another was short of. So
// there is a second round, which also takes in the pods that earlier repairs left unpinned.

import (
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

var (
	errNodeGone       = errors.New("one of its memory nodes is gone")
	errSharedPoolLost = errors.New("containers run in the shared pool, which has no other CPU left")
)

// Displacement is a pod whose holdings have changed.
type Displacement struct {
	Pod *ledger.Pod // as it is now
	// Cause is nil for a pod that has only been pinned again.
	Cause error
}

// Repair mends the pods that hold what today's machine and configuration cannot give, and pins again those
// that an earlier repair unpinned. No other pod is touched, and devices always stay.
func (p *Planner) Repair(tx *ledger.Tx) ([]Displacement, error) {
	if err := p.redivide(tx); err != nil {
		return nil, err
	}
	displaced := p.findDisplaced(tx.Snapshot)
	if err := p.replace(tx, displaced); err != nil {
		return nil, err
	}
	// An admission under way gives way first. It is planned again.
	for _, pod := range tx.Passing() {
		if !pod.CPUs().IsEmpty() && pod.Phase() == ledger.Admitting && HasLostSharedPool(tx.Snapshot) {
			tx.Forget(pod)
		}
	}
	if pod := unpinForSharedPool(tx.Snapshot); pod != nil {
		if err := tx.Amend(pod); err != nil {
			return nil, err
		}
		displaced = slices.DeleteFunc(displaced, func(d Displacement) bool { return d.Pod.UID == pod.UID })
		displaced = append(displaced, Displacement{Pod: pod, Cause: errSharedPoolLost})
	}
	for _, pod := range tx.Pods() {
		if !pod.Unpinned || pod.Phase() == ledger.Terminating {
			continue
		}
		at := slices.IndexFunc(displaced, func(d Displacement) bool { return d.Pod.UID == pod.UID })
		purpose := pinning
		if at >= 0 && !pod.Standing().MayLackDevices() {
			purpose = repair
		}
		pinned := p.At(tx.Snapshot).pin(goal{purpose: purpose, pod: pod, wants: wantsAllButInitMemory(pod)})
		if pinned == pod {
			continue
		}
		if err := tx.Amend(pinned); err != nil {
			return nil, err
		}
		if at < 0 {
			displaced = append(displaced, Displacement{Pod: pinned})
		}
	}
	for i, d := range displaced {
		displaced[i].Pod = tx.Pod(d.Pod.UID)
		// A full disk must not block the start. The same state is always repaired in the same way, so
		// nothing is lost if this is never written.
		tx.Flush()
	}
	return displaced, nil
}

// findDisplaced goes through the pods in the order of their admission, so where memory has shrunk,
// the latest give way.
func (p *Planner) findDisplaced(s *ledger.Snapshot) (displaced []Displacement) {
	var kept ledger.Usage
	isGone := func(nodes topology.Set) bool { return !p.memory.Mems(nodes).Equal(nodes) }
	for _, pod := range s.Pods() {
		with, err := kept.With(pod)
		if extra := pod.CPUs().Minus(p.allowedCPUs(pod)); err == nil && !extra.IsEmpty() {
			err = fmt.Errorf("pod %v holds CPUs %v, which are not allocatable", pod, extra)
		}
		if err == nil {
			err = s.Allocatable().Covers(pod, with)
		}
		if err == nil && hasMemoryOn(pod, isGone) {
			err = errNodeGone
		}
		if err != nil {
			displaced = append(displaced, Displacement{Pod: pod, Cause: err})
			continue
		}
		kept = with
	}
	return displaced
}

// unpinForSharedPool returns, without its CPUs, the last admitted of the pods that have any of the pool's.
// It returns nil unless the shared pool needs them.
func unpinForSharedPool(s *ledger.Snapshot) *ledger.Pod {
	if !HasLostSharedPool(s) {
		return nil
	}
	for _, pod := range slices.Backward(s.Pods()) {
		if pod.CPUs().Intersects(s.Allocatable().SharedPool) {
			unpinned := pod.Stripped((*ledger.Assignment).DropCPUs)
			unpinned.Unpinned = true
			return unpinned
		}
	}
	return nil
}

// replace is the first round.
func (p *Planner) replace(tx *ledger.Tx, displaced []Displacement) error {
	for _, d := range displaced {
		tx.Free(d.Pod.UID)
	}
	remains := make([]*ledger.Pod, len(displaced))
	var remainingCPUs topology.Set
	for i, d := range displaced {
		remains[i] = p.remainsOf(d.Pod, tx.Usage().Memory)
		remainingCPUs = remainingCPUs.Union(remains[i].CPUs())
		if err := tx.Amend(withoutShortCPUs(remains[i])); err != nil {
			return err
		}
	}
	for i, d := range displaced {
		remainingCPUs = remainingCPUs.Minus(remains[i].CPUs())
		g := goal{purpose: repair, pod: remains[i], wants: wantsWhatItHad(d.Pod)}
		if d.Pod.Standing().MayLackDevices() {
			g.purpose = pinning // it must stay near devices that we do not know
		}
		pod := withoutShortCPUs(g.pod)
		// While the state is incomplete, what seems free may be a lost pod's.
		if !tx.Incomplete() {
			v := p.At(tx.Snapshot)
			others := v.othersThan(pod)
			others.usage.CPUs = others.usage.CPUs.Union(remainingCPUs)
			pod = withoutShortCPUs(v.newSolver().solve(g, others).planned)
		}
		pod.Unpinned = d.Pod.Unpinned || isUnpinned(pod, g.wants)
		if err := tx.Amend(pod); err != nil {
			return err
		}
	}
	return nil
}

// remainsOf returns a displaced pod with what it can keep beside the memory that is in use.
func (p *Planner) remainsOf(former *ledger.Pod, inUse ledger.MemoryGroups) *ledger.Pod {
	pod := former.Stripped(func(a *ledger.Assignment) {
		a.CPUs = p.keepable(former, a.CPUs)
		a.Growth = nil
		a.Leaving = ledger.Leaving{}
	})
	p.dropMemoryBeyond(pod, inUse)
	for _, a := range pod.Assignments() {
		if a.CPUs.IsEmpty() && a.Mems.IsEmpty() && len(a.Devices) == 0 {
			a.Nodes = nil
		}
	}
	return pod
}

// dropMemoryBeyond unpins the blocks that do not fit beside those in use. Init containers give way first.
func (p *Planner) dropMemoryBeyond(pod *ledger.Pod, inUse ledger.MemoryGroups) {
	for _, initsOnly := range [...]bool{true, false} {
		for _, block := range pod.Memory() {
			if p.memoryFits(block, inUse) {
				continue
			}
			for _, part := range partsOf(pod) {
				_, held := partOf(pod, part)
				if hasBlockOn(held, block.Nodes.Equal) && (!initsOnly || isInit(pod, part)) {
					held.DropMemory()
				}
			}
		}
	}
}

// withoutShortCPUs returns a pod that the ledger can hold, since each part has all its CPUs or none.
func withoutShortCPUs(pod *ledger.Pod) *ledger.Pod {
	pod = pod.Clone()
	for _, part := range partsOf(pod) {
		if lacks(pod, part, wantCPUs) {
			_, held := partOf(pod, part)
			held.DropCPUs()
		}
	}
	return pod
}

func wantsWhatItHad(former *ledger.Pod) func(int) wanted {
	return func(part int) (wants wanted) {
		_, had := partOf(former, part)
		if !had.CPUs.IsEmpty() {
			wants |= wantCPUs
		}
		if !had.Mems.IsEmpty() {
			wants |= wantMemory
		}
		return wants
	}
}
