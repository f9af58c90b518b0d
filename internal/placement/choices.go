package placement

import (
	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// A choice is where a seat's resources come from.
type choice struct {
	nodes topology.Set // for CPUs and devices; empty means anywhere
	mems  topology.Set // for memory; empty if none is needed, or none could be found
}

// A taker is offered choices, best first, until it returns false. The functions that make offers
// return false once it has.
type taker func(choice) (goOn bool)

// choices offers what the policy allows for a seat. If that is nothing, it records the refusal.
func (a *attempt) choices(s *seat, take taker) {
	if a.given != nil {
		take(*a.given)
		return
	}
	if a.policy == topology.PolicyNone {
		a.offerUnaligned(s, take)
		return
	}
	q := a.ask(s.demand, s.anchors, s.room, nil)
	if len(q.Needs) == 0 {
		take(choice{})
		return
	}
	takeSet := func(nodes topology.Set) bool { return take(choice{nodes, a.memory.Mems(nodes)}) }
	shapes := a.preferredShapes(make([]shape, 0, 4), q)

	// An init container stays inside what the pod holds if it can. Failing that, it grows one of
	// the pod's sets that is preferred for it too, before it turns to other nodes.
	if s.held != nil {
		inside := a.ask(s.demand, s.anchors, s.room, s.held)
		if !a.offerPreferred(inside, shapes, takeSet) || !offerHeld(s.held.sets, inside, 0, takeSet) ||
			len(shapes) > 0 && !offerHeld(s.held.sets, q, shapes[len(shapes)-1].size, takeSet) {
			return
		}
	} else if len(shapes) > 0 && !offerHeld(a.favoured, q, shapes[len(shapes)-1].size, takeSet) {
		return
	}
	if !a.offerPreferred(q, shapes, takeSet) || s.held != nil && !offerHeld(s.held.sets, q, 0, takeSet) {
		return
	}
	if a.policy != topology.PolicyBestEffort {
		a.refuse(func() *state.Refusal { return a.misalignment(s, q, shapes) })
		return
	}
	if a.excess != nil && !a.misaligned.Has(s.index) {
		return // alignment is not traded for a smaller holding
	}
	bitset.Add(&a.misaligned, s.index)
	if !a.offerNarrowest(q, takeSet) {
		return
	}
	if s.name == "" {
		// A whole pod that fits nowhere is planned again as under the policy none.
		a.refuse(func() *state.Refusal { return &state.Refusal{} })
		return
	}
	a.offerUnaligned(s, take)
}

func (a *attempt) offerPreferred(q *question, shapes []shape, take func(topology.Set) bool) bool {
	for _, shape := range shapes {
		query := q.Query
		query.MaxSockets = shape.maxSockets
		if best := a.search.Best(&query, shape.size); best != nil && !a.offerLike(best, &query, take) {
			return false
		}
	}
	return true
}

// offerLike offers the best set, then the others of its size.
func (a *attempt) offerLike(best topology.Set, q *topology.Query, take func(topology.Set) bool) bool {
	return take(best) && a.search.Each(q, best.Len(), func(nodes topology.Set) bool { return nodes.Equal(best) || take(nodes) })
}

// offerNarrowest offers every set in which all fits, the narrower first.
func (a *attempt) offerNarrowest(q *question, take func(topology.Set) bool) bool {
	best := a.search.Narrowest(&q.Query)
	if best == nil {
		return true
	}
	goOn := a.offerLike(best, &q.Query, take)
	for size := best.Len() + 1; goOn && size <= a.layout.Nodes().Len(); size++ {
		goOn = a.search.Each(&q.Query, size, take)
	}
	return goOn
}

// offerHeld offers those of the pod's own sets that will do: of one size, or if that is 0, of any.
func offerHeld(sets []topology.Set, q *question, size int, take func(topology.Set) bool) bool {
	for _, nodes := range sets {
		if (size == 0 || size == nodes.Len()) && q.Allows(nodes) && !take(nodes) {
			return false
		}
	}
	return true
}

// offerUnaligned leaves CPUs and devices free to come from anywhere, and finds memory the narrowest set.
func (a *attempt) offerUnaligned(s *seat, take taker) {
	memory := state.Demand{Memory: s.demand.Memory}
	if memory.IsZero() {
		take(choice{})
		return
	}
	offered := false
	takeSet := func(nodes topology.Set) bool {
		offered = true
		return take(choice{mems: nodes})
	}
	q := a.ask(memory, nil, s.room, nil)
	if s.held != nil {
		if inside := a.search.Narrowest(&a.ask(memory, nil, s.room, s.held).Query); inside != nil && !takeSet(inside) {
			return
		}
		for _, block := range s.held.blocks {
			if q.Allows(block.Nodes) && !takeSet(block.Nodes) {
				return
			}
		}
	}
	if a.hasInits() {
		// An init container that needs several nodes can share them only with containers as wide.
		a.offerNarrowest(q, takeSet)
	} else if best := a.search.Narrowest(&q.Query); best != nil {
		a.offerLike(best, &q.Query, takeSet)
	}
	if !offered {
		take(choice{}) // fails, but for the first resource that is short, which may not be memory
	}
}
