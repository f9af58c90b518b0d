package placement

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A procedure says whose search this is, with a method for each way in which searches differ. It is Berth's own,
// the forecast of a stock kubelet (kubelet.go), or the following of a scheduler's hint (hint.go).
type procedure interface {
	// order returns the containers in the order in which they choose.
	order(*spec) []part
	// freeFor returns what there is for the container at a step, given what there was for the one before it.
	freeFor(a *attempt, step int, free freeResources) freeResources
	// offer offers a part its sets of NUMA nodes. It returns true if none was taken, and there are no more.
	offer(*chooser) (goOn bool)
	// narrow leaves out what a part must not take of what is free, once its nodes are chosen.
	narrow(*assigner)
	// looksBack reports whether a choice that has failed is followed by another.
	looksBack() bool
	// finish improves a plan without changing its NUMA nodes.
	finish(*solver, *attempt)
}

// ownProcedure places the sidecars and the app containers first. Each init container then reuses what they hold,
// and takes more only if it must.
type ownProcedure struct{}

func (ownProcedure) order(s *spec) []part {
	order := make([]part, 0, len(s.containers))
	for i := range s.pod.InitsLast() {
		order = append(order, part(i))
	}
	if s.keeps {
		slices.SortStableFunc(order, func(a, b part) int { return s.rank(a) - s.rank(b) })
	}
	return order
}

// rank has the complete containers go first, so that no other takes the memory that they keep.
func (s *spec) rank(container part) int {
	switch r := &s.containers[container]; {
	case r.kind == ledger.Init:
		return 3
	case !r.complete:
		return 1
	case s.memoryMode.mustDivide(r.keep):
		return 2
	default:
		return 0
	}
}

func (ownProcedure) freeFor(a *attempt, step int, free freeResources) freeResources {
	if step > 0 {
		if last := a.holdingOf(a.order[step-1]); last.kind == ledger.Init {
			free = free.withHeld(last, ledger.Amounts.Max)
		} else {
			free = free.beside(last)
		}
	}
	if a.containers[a.order[step]].kind == ledger.Init {
		return a.freeForInit(step, free)
	}
	return free
}

func (ownProcedure) offer(c *chooser) bool {
	r := c.request
	switch {
	case c.wishes && c.Alignment.Policy == topology.PolicyNone && c.free.held == nil && !c.keeps && c.buildQuery():
		return c.offerFrom(unalignedSources)
	case r.complete && r.keep.Mems.IsEmpty() || !c.aligns():
		return c.anywhere() // only memory has to follow another container to wider nodes
	case !r.ownNodes.IsEmpty() && c.purpose != resize:
		return c.offerFrom(settledSources)
	case !c.buildQuery():
		return c.anywhere()
	case c.free.held == nil:
		return c.offerFrom(appSources)
	default:
		c.inside = c.newQueryInsidePod(r, c.free)
		return c.offerFrom(initSources)
	}
}

// aligns is false under the policy none, and once best-effort has run out of time.
func (c *chooser) aligns() bool {
	return c.strict() || c.Alignment.Policy == topology.PolicyBestEffort && c.search.Spent() <= lastResortSteps
}

func (ownProcedure) narrow(*assigner) {}

func (ownProcedure) looksBack() bool { return true }

func (ownProcedure) finish(s *solver, a *attempt) {
	a.pairing.afterPlan(a)
	if a.purpose == admission {
		a.planned = s.followDevices(a.planned, a.others)
	}
}
