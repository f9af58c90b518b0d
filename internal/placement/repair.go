package placement

// A repair follows a change of the machine or the policies. The pods that still fit stay as they are. Each of the
// others first keeps what is still there, so that none takes another's. Then each gets replacements, in the order of
// admission. A pod that cannot have them lets go of the CPUs that it had left, which can be just what another was
// short of. So there is a second round, which also takes in the pods that earlier repairs left unpinned.

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

var (
	errNodeGone       = errors.New("one of its memory nodes is gone")
	errSharedPoolLost = errors.New("containers run in the shared pool, which has no other CPU left")
)

// A Repair fits a node's pods to a planner's machine and policies. It works on a draft, while the node goes on.
// Devices always stay. It cannot fail: at worst a pod is unpinned.
type Repair struct {
	planner   *Planner
	interrupt func(spent int) bool
	draft     *ledger.Draft
	// causes has each displaced pod. That of a pod that has only been pinned again is nil.
	causes map[types.UID]error
}

// Displacement is a pod whose holdings a repair has changed.
type Displacement struct {
	Pod *ledger.Pod // as it is now
	// Cause is nil for a pod that has only been pinned again.
	Cause error
}

// NewRepair returns a repair that has seen no pods yet. Once interrupt has returned true, the repair is of no use.
func (p *Planner) NewRepair(interrupt func(spent int) bool) *Repair {
	return &Repair{p, interrupt, ledger.NewDraft(p.Allocatable()), map[types.UID]error{}}
}

// Draft returns the repaired pods.
func (r *Repair) Draft() *ledger.Draft { return r.draft }

// MergeInto enters a repair that has caught up with the transaction. It returns the pods whose places have changed,
// in the order of their admission.
func (r *Repair) MergeInto(tx *ledger.Tx) (displaced []Displacement) {
	tx.Merge(r.draft)
	for uid, cause := range r.causes {
		displaced = append(displaced, Displacement{r.draft.Pod(uid), cause})
	}
	slices.SortFunc(displaced, func(a, b Displacement) int { return byOrder(a.Pod, b.Pod) })
	return displaced
}

func (r *Repair) view() View { return r.planner.At(r.draft.Snapshot()).Until(r.interrupt) }

// CatchUp repairs the pods that have come or changed since the last call, and returns how many it had to plan.
func (r *Repair) CatchUp(now *ledger.Snapshot) (planned int) {
	pending := r.draft.CatchUp(now)
	for _, rival := range r.rivalsOf(pending, now) {
		r.draft.Remove(rival.UID)
		pending = append(pending, rival)
	}
	slices.SortFunc(pending, byOrder)
	maps.DeleteFunc(r.causes, func(uid types.UID, _ error) bool { return r.draft.Pod(uid) == nil })

	var displaced []*ledger.Pod
	for _, pod := range r.redivided(pending) {
		if err := r.keep(pod); err != nil {
			r.causes[pod.UID] = err
			displaced = append(displaced, pod)
		}
	}
	r.replace(displaced)
	if pod := unpinForSharedPool(r.draft.Snapshot()); pod != nil {
		r.causes[pod.UID] = errSharedPoolLost
		r.put(pod)
	}
	planned = len(displaced)
	for _, pod := range pending {
		pod = r.draft.Pod(pod.UID)
		if pod.Unpinned && pod.Phase() != ledger.Terminating && !r.view().interrupted() {
			r.pinAgain(pod)
			planned++
		}
	}
	return planned
}

// rivalsOf returns the pods to which the draft has given something that the node has since given to the pending pods,
// or that containers now need as their shared pool. Those grants have been acknowledged, and so come first.
func (r *Repair) rivalsOf(pending []*ledger.Pod, now *ledger.Snapshot) (rivals []*ledger.Pod) {
	usage := r.draft.Snapshot().Usage()
	var cpus, nodes topology.Set
	for _, pod := range pending {
		cpus = cpus.Union(pod.CPUs())
		for _, block := range pod.Memory() {
			if !r.planner.memoryFits(block, usage.Memory) {
				nodes = nodes.Union(block.Nodes)
			}
			usage.Memory = usage.Memory.With(block)
		}
	}
	if pool := r.planner.sharedPool; pool.Minus(cpus).Within(usage.CPUs) && now.Find(runsInSharedPool) != nil {
		cpus = cpus.Union(pool)
	}
	if len(pending) == 0 || !cpus.Intersects(usage.CPUs) && nodes.IsEmpty() {
		return nil
	}
	for _, uid := range r.draft.Changed() {
		repaired, former := r.draft.Pod(uid), now.Pod(uid)
		gainsCPUs := repaired.CPUs().Minus(former.CPUs()).Intersects(cpus)
		gainsMemory := hasMemoryOn(repaired, func(own topology.Set) bool {
			return own.Intersects(nodes) && (hasShares(repaired) || !hasMemoryOn(former, own.Equal))
		})
		if gainsCPUs || gainsMemory {
			rivals = append(rivals, former)
		}
	}
	return rivals
}

// redivided divides all split memory again, if there is too little memory as it is, and then enough.
func (r *Repair) redivided(pods []*ledger.Pod) []*ledger.Pod {
	all := r.draft.Snapshot().Usage().Memory
	others := all
	for _, pod := range pods {
		all = all.With(pod.Memory()...)
		if !hasShares(pod) {
			others = others.With(pod.Memory()...)
		}
	}
	isOver := func(group ledger.MemoryGroup) bool { return !r.planner.memory.Allocatable().Holds(group.Block) }
	if !slices.ContainsFunc(all, isOver) || slices.ContainsFunc(others, isOver) {
		return pods
	}
	divided := slices.Clone(pods)
	for i, pod := range pods {
		if !hasShares(pod) {
			continue
		}
		if divided[i] = r.planner.divideAnew(pod, others); divided[i] == nil {
			return pods
		}
		others = others.With(divided[i].Memory()...)
	}
	return divided
}

// keep enters a pod as it is, or says why it no longer fits. Where memory has shrunk, the latest pods give way.
func (r *Repair) keep(pod *ledger.Pod) error {
	if extra := pod.CPUs().Minus(r.planner.PolicyOf(pod.Class).allowedCPUs); !extra.IsEmpty() {
		return fmt.Errorf("pod %v holds CPUs %v, which are not allocatable", pod, extra)
	}
	if hasMemoryOn(pod, func(nodes topology.Set) bool { return !r.planner.memory.Mems(nodes).Equal(nodes) }) {
		return errNodeGone
	}
	return r.draft.Put(pod)
}

// put enters a pod that the repair has changed. If the ledger refuses that, the fault is the planner's, and must
// not keep the node from opening.
func (r *Repair) put(pod *ledger.Pod) {
	if r.causes[pod.UID] != nil {
		pod.HintOutcome = "" // the scheduler has not chosen this place
	}
	if err := r.draft.Put(pod); err != nil {
		r.causes[pod.UID] = errors.Join(r.causes[pod.UID], err)
		pod = pod.Stripped(unpin)
		pod.Unpinned = true
		r.draft.PutUnpinned(pod)
	}
}

// replace is the first round.
func (r *Repair) replace(displaced []*ledger.Pod) {
	remains := make([]*ledger.Pod, len(displaced))
	var remainingCPUs topology.Set
	for i, former := range displaced {
		remains[i] = r.planner.remainsOf(former, r.draft.Snapshot().Usage())
		remainingCPUs = remainingCPUs.Union(remains[i].CPUs())
		r.put(withoutShortCPUs(remains[i]))
	}
	for i, former := range displaced {
		remainingCPUs = remainingCPUs.Minus(remains[i].CPUs())
		g := goal{purpose: purposeOfRepair(former), pod: remains[i], wants: wantsWhatItHad(former)}
		pod := g.pod
		// While the state is incomplete, what seems free may be a lost pod's.
		if v := r.view(); !v.snapshot.Incomplete() && !v.interrupted() {
			others := v.othersThan(pod)
			others.usage.CPUs = others.usage.CPUs.Union(remainingCPUs)
			pod = v.newSolver().solveAsFarAsPossible(g, others)
		}
		pod = withoutShortCPUs(pod)
		pod.Unpinned = former.Unpinned || slices.ContainsFunc(partsOf(pod), func(part part) bool {
			return part.lacks(pod, g.wants(part))
		})
		r.put(pod)
	}
}

// purposeOfRepair keeps a pod in its place if it must stay near devices that are not on record.
func purposeOfRepair(pod *ledger.Pod) purpose {
	if pod.Standing().MayLackDevices() {
		return pinning
	}
	return repair
}

// pinAgain is the second round. Only a pod that this repair has displaced may move.
func (r *Repair) pinAgain(pod *ledger.Pod) {
	g := goal{purpose: pinning, pod: pod, wants: wantsAllButInitMemory(pod)}
	cause := r.causes[pod.UID]
	if cause != nil {
		g.purpose = purposeOfRepair(pod)
	}
	pinned := r.view().pin(g)
	if pinned == pod {
		return
	}
	if !samePlaces(pinned, pod) {
		r.causes[pod.UID] = cause
	}
	r.put(pinned)
}
