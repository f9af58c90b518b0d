package placement

// An attempt places the sidecars and the app containers one after the other, each in what the earlier ones
// have left. Then each plain init container takes turns on what those hold, and takes more only if it must.
// Placing is recursive, so that a later container's failure can return to an earlier one's next choice.

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// An attempt places one pod under one spec. Through that it has the goal's pod, and the managers.
type attempt struct {
	*spec

	search *topology.Search
	others neighbours
	// free is what there is for the containers.
	free freeResources
	// order has the indexes of the containers with demands. It is replaced, and never edited.
	order []int

	// podChoice is where all containers go, if they are aligned as one.
	podChoice *choice
	backtracking

	planned *ledger.Pod // filled in as the attempt goes
	placed  bool
	failure failure // the first that matters
}

func (s *solver) attempt(spec *spec, others neighbours) *attempt {
	a := &attempt{spec: spec, search: &s.search, others: others}
	if !a.prepare() {
		return a
	}
	switch {
	case spec.purpose == admission && !spec.pod.Within.Within(spec.nodes):
		a.fail(failure{cause: noSuchNode})
	case spec.machine.MissingMeminfo != "" && len(spec.total().Memory) > 0:
		a.fail(failure{cause: unknownMemory})
	case spec.asOne:
		a.placed = a.placeAsOne() && a.sparesSharedPool()
	default:
		a.placed = a.placeEach() && a.sparesSharedPool()
	}
	return a
}

// prepare returns false if the budget does not cover it.
func (a *attempt) prepare() bool {
	if !a.search.Charge(10 * len(a.containers)) {
		return false
	}
	a.planned = a.pod.Clone()
	a.free = a.freeBesideOthers()

	a.order = make([]int, 0, len(a.containers))
	for i := range a.pod.InitsLast() {
		if !a.containers[i].demand.IsZero() {
			a.order = append(a.order, i)
		}
	}
	if a.keeps {
		slices.SortStableFunc(a.order, func(i, j int) int { return a.rank(i) - a.rank(j) })
	}
	if a.asKubelet {
		a.prepareAsKubelet()
	}
	return a.search.Charge(freeCost(&a.free))
}

// rank has the complete containers go first, so that no other takes the memory that they keep.
func (a *attempt) rank(container int) int {
	switch r := &a.containers[container]; {
	case r.kind == ledger.Init:
		return 3
	case a.redivides && r.keep.Mems.Len() > 1:
		return 2
	case r.complete:
		return 0
	default:
		return 1
	}
}

// hasInits reports whether an init container has another container to take turns with.
func (a *attempt) hasInits() bool {
	return len(a.order) > 1 && a.containers[a.order[len(a.order)-1]].kind == ledger.Init
}

// place assigns the containers from that step of the order on.
func (a *attempt) place(step int, free freeResources) (placed bool) {
	if step == len(a.order) {
		return !a.holdsTooMuch()
	}
	r := &a.containers[a.order[step]]
	if r.kind == ledger.Init && !a.asKubelet {
		free = a.freeForInit(step, free)
	}
	if !a.search.Charge(40 + freeCost(&free)) {
		return false
	}
	usable := a.usableBy(r, free)
	tries := 0
	a.offer(r, &usable, func(where choice) (goOn bool) {
		tries++
		if (a.backtracks || tries > 1) && !a.search.Spend(20) {
			return false
		}
		assignment, verdict := a.assign(r, &usable, where)
		if verdict != assigned {
			return verdict == tryElsewhere && !a.asKubelet
		}
		a.planned.Containers[r.part].Assignment = assignment
		if !a.backtracks && a.podChoice == nil {
			a.failure = failure{} // an earlier choice may have failed, but this container is not the obstacle
		}
		next := free
		if step+1 < len(a.order) {
			next = a.after(r, free)
		}
		placed = a.place(step+1, next)
		return !placed && a.backtracks
	})
	if !placed && !a.backtracks {
		a.stuck = max(a.stuck, step)
	}
	return placed
}

// fail keeps the first failure.
func (a *attempt) fail(f failure) {
	if a.failure.cause == noFailure {
		f.order = a.order
		a.failure = f
	}
}
