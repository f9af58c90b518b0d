package placement

// An attempt places the containers one after the other, each in what the earlier ones have left. Placing is
// recursive, so that a later container's failure can return to an earlier one's next choice.

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A problem is a spec beside some neighbours, with the budget for solving it.
type problem struct {
	*spec

	search *topology.Search
	others neighbours
}

// An attempt solves one problem.
type attempt struct {
	problem

	// free is what there is for the containers.
	free freeResources
	// order has the containers with demands. It is replaced, and never edited.
	order []part

	// podChoice is where all containers go, if they are aligned as one.
	podChoice *choice
	backtracking

	planned *ledger.Pod // filled in as the attempt goes
	placed  bool
	failure failure // the first that matters
}

func (s *solver) attempt(spec *spec, others neighbours) *attempt {
	a := &attempt{problem: problem{spec: spec, search: &s.search, others: others}}
	if !a.prepare() {
		return a
	}
	switch {
	case spec.purpose == admission && !spec.pod.Within.Within(spec.layout.Nodes()):
		a.fail(failure{cause: noSuchNode})
	case spec.machine.MissingMeminfo != "" && len(spec.total().Memory) > 0:
		a.fail(failure{cause: unknownMemory})
	case spec.alignsAsOne():
		a.placed = a.placeAsOne() && a.sparesSharedPool()
	default:
		a.placed = a.placeEach() && a.sparesSharedPool()
	}
	return a
}

// prepare returns false if the budget does not cover it.
func (a *attempt) prepare() bool {
	if !a.search.Charge(prepareCost * len(a.containers)) {
		return false
	}
	a.planned = a.pod.Clone()
	a.free = a.freeBesideOthers()
	needsNothing := func(container part) bool { return a.containers[container].demand.IsZero() }
	a.order = slices.DeleteFunc(a.procedure.order(a.spec), needsNothing)
	return a.search.Charge(freeCost(&a.free))
}

// hasInits reports whether an init container can reuse what another container holds.
func (a *attempt) hasInits() bool {
	return len(a.order) > 1 && a.containers[a.order[len(a.order)-1]].kind == ledger.Init
}

// place assigns the containers from that step of the order on. It is given what there was for the one before.
func (a *attempt) place(step int, before freeResources) (placed bool) {
	if step == len(a.order) {
		return !a.holdsTooMuch()
	}
	c := &containerChoice{attempt: a, step: step, request: &a.containers[a.order[step]]}
	c.free = a.procedure.freeFor(a, step, before)
	if !a.search.Charge(containerCost + freeCost(&c.free)) {
		return false
	}
	c.usable = a.usableBy(c.request, c.free)
	a.offer(c.request, &c.usable, c.try)
	if !c.placed && !a.backtracks {
		a.stuck = max(a.stuck, step)
	}
	return c.placed
}

// A containerChoice is one container's step in a pass.
type containerChoice struct {
	*attempt

	step    int
	request *request
	// usable is the part of what is free that this container may use.
	free, usable freeResources
	tries        int
	placed       bool
}

// try places the container on the offered nodes, and the later containers after it.
func (c *containerChoice) try(where choice) (goOn bool) {
	c.tries++
	if (c.backtracks || c.tries > 1) && !c.search.Spend(retryCost) {
		return false
	}
	assignment, result := c.assign(c.request, &c.usable, where)
	if result != assigned {
		return result == tryElsewhere && c.procedure.looksBack()
	}
	c.planned.Containers[c.request.part].Assignment = assignment
	if !c.backtracks && c.podChoice == nil {
		c.failure = failure{} // an earlier choice may have failed, but this container is not the obstacle
	}
	c.placed = c.place(c.step+1, c.free)
	return !c.placed && c.backtracks
}

// fail keeps the first failure.
func (a *attempt) fail(f failure) {
	if a.failure.cause == noFailure {
		f.order = a.order
		a.failure = f
	}
}
