package topology

import "slices"

// Need is an amount of one resource that a set of nodes must supply.
type Need struct {
	Amount int64
	// PerNode is what each node supplies, by node id. It has an entry for every id up to the highest.
	PerNode []int64
	// Spanning is what belongs to several nodes at once, as some devices do.
	Spanning []Span
}

// Span is a supply that counts, once, for a set with any of its nodes.
type Span struct {
	Nodes  Set
	Amount int64
}

// Supply returns what the nodes supply together.
func (n Need) Supply(nodes Set) int64 {
	var sum int64
	for id := range nodes.All() {
		sum += n.PerNode[id]
	}
	for _, span := range n.Spanning {
		if span.Nodes.Intersects(nodes) {
			sum += span.Amount
		}
	}
	return sum
}

// On returns what one node supplies when it is chosen alone.
func (n Need) On(id int) int64 {
	sum := n.PerNode[id]
	for _, span := range n.Spanning {
		if span.Nodes.Has(id) {
			sum += span.Amount
		}
	}
	return sum
}

// Query asks for sets of nodes that meet every need.
type Query struct {
	Needs []Need
	// Open nodes combine freely. Each of Groups can be chosen only whole and alone.
	Open   Set
	Groups []Set
	// MaxSockets, if above zero, limits how many sockets a set may touch.
	MaxSockets int

	// Among sets of one size the best has none of Avoid, then the least mean distance if Closest is set, then
	// the least sum of Cost (by node id; optional, never negative), then the lowest value as a binary number.
	Avoid   Set
	Closest bool
	Cost    []int64
}

// met reports whether the nodes meet every need.
func (q *Query) met(nodes Set) bool {
	for _, need := range q.Needs {
		if need.Supply(nodes) < need.Amount {
			return false
		}
	}
	return true
}

// Allows reports whether the nodes may be chosen together, and meet every need.
func (q *Query) Allows(nodes Set) bool {
	return (nodes.Within(q.Open) || slices.ContainsFunc(q.Groups, nodes.Equal)) && q.met(nodes)
}

// Within returns the query for only the sets that lie within the nodes.
func (q *Query) Within(nodes Set) *Query {
	narrower := *q
	narrower.Open = q.Open.Intersect(nodes)
	narrower.Groups = slices.DeleteFunc(slices.Clone(q.Groups), func(group Set) bool { return !group.Within(nodes) })
	narrower.Avoid = q.Avoid.Intersect(nodes)
	return &narrower
}

func (q *Query) metOn(id int) bool {
	for _, need := range q.Needs {
		if need.On(id) < need.Amount {
			return false
		}
	}
	return true
}

// score ranks sets of one size; lower is better.
type score struct{ distance, cost int64 }

func (a score) below(b score) bool {
	return a.distance < b.distance || a.distance == b.distance && a.cost < b.cost
}

// added returns the score of a set after node id has joined the others.
func (l *Layout) added(q *Query, s score, others []int, id int) score {
	if q.Cost != nil {
		s.cost += q.Cost[id]
	}
	if q.Closest {
		s.distance += l.distances[id][id]
		for _, other := range others {
			s.distance += l.distances[id][other] + l.distances[other][id]
		}
	}
	return s
}

func (l *Layout) scoreOf(q *Query, nodes Set) (s score) {
	if q.Closest || q.Cost != nil {
		ids := nodes.List()
		for i, id := range ids {
			s = l.added(q, s, ids[:i], id)
		}
	}
	return s
}
