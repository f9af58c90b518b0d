package topology

import "slices"

// exactNodes is the most nodes for which a search never settles for less than the best.
const exactNodes = 16

// Best returns the best set of the given size, or nil if none meets the needs.
func (s *Search) Best(q *Query, size int) Set { return s.avoiding(q, s.best(q, size)) }

// avoiding returns the best set of the same size that has none of q.Avoid. Failing that, the given one stands.
func (s *Search) avoiding(q *Query, best Set) Set {
	if !best.Intersects(q.Avoid) {
		return best
	}
	if other := s.best(q.Within(s.layout.nodes.Minus(q.Avoid)), best.Len()); other != nil {
		return other
	}
	return best
}

func (s *Search) best(q *Query, size int) Set {
	if !s.Charge(s.layout.scanCost(q)) {
		return nil
	}
	if size == 1 {
		return s.bestGroup(q, 1, s.bestSingle(q))
	}
	var best Set
	if size <= q.Open.Len() && q.met(q.Open) {
		w := newWalk(s, q)
		defer w.release()
		best = w.best(size)
	}
	return s.bestGroup(q, size, best)
}

// Narrowest returns the best of the smallest sets that meet the needs, or nil if there is none.
// When the budget runs out it settles for a set that may be wider.
func (s *Search) Narrowest(q *Query) Set { return s.avoiding(q, s.narrowest(q)) }

func (s *Search) narrowest(q *Query) Set {
	if single := s.best(q, 1); single != nil {
		return single
	}
	if s.Stopped() {
		return nil
	}
	groupSize := 0
	for _, group := range q.Groups {
		if size := group.Len(); (groupSize == 0 || size < groupSize) && s.admits(q, group) {
			groupSize = size
		}
	}
	var best Set
	if q.met(q.Open) {
		w := newWalk(s, q)
		defer w.release()
		best = w.narrowest(groupSize)
	}
	if best == nil || groupSize > 0 && groupSize < best.Len() {
		return s.bestGroup(q, groupSize, nil)
	}
	return s.bestGroup(q, best.Len(), best)
}

// Width returns the size of the narrowest set of any nodes that meets the needs, or 0 if there is none.
func (s *Search) Width(needs ...Need) int {
	singly := &Query{Needs: needs, Open: s.layout.nodes}
	if !s.Charge(s.layout.scanCost(singly)) {
		return 0
	}
	if s.bestSingle(singly) != nil {
		return 1
	}
	q := Query{Needs: slices.Clone(needs), Open: s.layout.nodes} // the copy lets the caller's stay on its stack
	if !q.met(q.Open) {
		return 0
	}
	w := newWalk(s, &q)
	defer w.release()
	if len(needs) == 1 && needs[0].Spanning == nil {
		return w.leastSize()
	}
	return w.narrowest(0).Len()
}

// Any returns some set of the given size that meets the needs, or nil. It is quicker than Best.
func (s *Search) Any(q *Query, size int) Set {
	if size > 1 && q.Open.Len() > exactNodes && s.Charge(s.layout.scanCost(q)) && q.met(q.Open) {
		w := newWalk(s, q)
		set := w.greedy()
		w.release()
		if set.Len() == size {
			return set
		}
	}
	return s.Best(q, size)
}

// Each calls visit with every set of the given size that meets the needs, as far as the budget goes.
// Those with any of q.Avoid come last. It stops, and returns false, as soon as visit does.
func (s *Search) Each(q *Query, size int, visit func(Set) bool) (goOn bool) {
	if q.Avoid.IsEmpty() {
		return s.each(q, size, visit)
	}
	if !s.each(q.Within(s.layout.nodes.Minus(q.Avoid)), size, visit) {
		return false
	}
	return s.each(q, size, func(nodes Set) bool { return !nodes.Intersects(q.Avoid) || visit(nodes) })
}

func (s *Search) each(q *Query, size int, visit func(Set) bool) (goOn bool) {
	if !s.Charge(s.layout.scanCost(q)) {
		return true
	}
	for _, group := range q.Groups {
		if group.Len() == size && s.admits(q, group) && !visit(group) {
			return false
		}
	}
	if size > q.Open.Len() || !q.met(q.Open) {
		return true
	}
	w := newWalk(s, q)
	defer w.release()
	goOn = true
	w.each(size, func(nodes Set) bool {
		goOn = visit(nodes)
		return goOn
	})
	return goOn
}

func (s *Search) admits(q *Query, nodes Set) bool {
	return q.met(nodes) && (q.MaxSockets == 0 || s.layout.SocketsOf(nodes) <= q.MaxSockets)
}

func (s *Search) bestSingle(q *Query) (best Set) {
	var least score
	for id := range q.Open.All() {
		if !q.metOn(id) {
			continue
		}
		if !q.Closest && q.Cost == nil {
			return s.layout.single[id]
		}
		if own := s.layout.added(q, score{}, nil, id); best == nil || own.below(least) {
			best, least = s.layout.single[id], own
		}
	}
	return best
}

// bestGroup returns the best among the given set, which may be nil, and the groups of that size.
func (s *Search) bestGroup(q *Query, size int, best Set) Set {
	for _, group := range q.Groups {
		if group.Len() == size && s.admits(q, group) {
			best = s.layout.better(q, best, group)
		}
	}
	return best
}

// better returns the better of two sets of one size. The first may be nil.
func (l *Layout) better(q *Query, a, b Set) Set {
	if a == nil {
		return b
	}
	scoreA, scoreB := l.scoreOf(q, a), l.scoreOf(q, b)
	if scoreB.below(scoreA) || scoreA == scoreB && b.Compare(a) < 0 {
		return b
	}
	return a
}
