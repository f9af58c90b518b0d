package topology

import "github.com/berth/berth/internal/bitset"

// maxJudged is how many sets Richest lists. That is all of any one size among 10 nodes.
const maxJudged = 256

// A Worth rates sets of nodes.
type Worth struct {
	Of func(nodes Set) int64
	// Most is a rating that none can beat, and Steps is the price of one.
	Most  int64
	Steps int
}

// Richest returns, of the narrowest sets that meet the needs, the one of most worth, or nil if there is none.
// Where those are too many to list, it trades single nodes for better ones. The query has no groups.
func (s *Search) Richest(q *Query, worth Worth) Set {
	best := s.Narrowest(q)
	if best == nil {
		return nil
	}
	most := worth.Of(best)
	consider := func(nodes Set) {
		if value := worth.Of(nodes); value > most {
			best = bitset.Clone(nodes)
			most = value
		}
	}
	judged := 0
	listedAll := most == worth.Most || s.Each(q, best.Len(), func(nodes Set) bool {
		consider(nodes)
		judged++
		return most < worth.Most && judged < maxJudged && s.Charge(worth.Steps)
	})
	if listedAll {
		return best
	}
	for _, member := range best.List() {
		if most == worth.Most || s.settling() || !s.Charge(q.Open.Len()*worth.Steps) {
			break
		}
		rest := best.Minus(s.layout.single[member])
		for id := range q.Open.Minus(best).All() {
			if traded := rest.Union(s.layout.single[id]); q.met(traded) {
				consider(traded)
			}
		}
	}
	return best
}
