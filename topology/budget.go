package topology

import "math"

// Budget bounds the work for one pod. It counts steps, not time, so that results repeat. A step is
// about ten simple operations.
type Budget struct {
	// Settle is the number of steps after which only necessary work is done. A search among more than
	// 16 nodes then takes a greedy set, which may not be the best.
	Settle int
	// Stop is the number of steps after which nothing more is found.
	Stop int
	// Interrupt, if set, is asked now and then. Once it returns true, nothing more is found.
	Interrupt func(spent int) bool
}

// defaultBudget always ends with an answer.
var defaultBudget = Budget{Settle: 1_000_000, Stop: math.MaxInt}

// interruptInterval is the number of steps between two calls to Budget.Interrupt.
const interruptInterval = 5_000

// Search finds sets of NUMA nodes for one pod, within one budget of steps. It is not safe for
// concurrent use.
type Search struct {
	layout  *Layout
	budget  *Budget
	spent   int
	askedAt int // what was spent at the last call to Interrupt
	gaveUp  bool
	stopped bool
}

// NewSearch returns a search that may settle, and never stops.
func (l *Layout) NewSearch() Search { return l.NewSearchWithin(&defaultBudget) }

// NewSearchWithin returns a search with the given budget.
func (l *Layout) NewSearchWithin(budget *Budget) Search { return Search{layout: l, budget: budget} }

// Charge counts necessary work before it is done, and reports whether the budget covers it.
func (s *Search) Charge(steps int) bool {
	s.spent += steps
	if s.spent > s.budget.Stop {
		s.stopped = true
	}
	if !s.stopped && s.budget.Interrupt != nil && s.spent-s.askedAt >= interruptInterval {
		s.askedAt = s.spent
		s.stopped = s.budget.Interrupt(s.spent)
	}
	return !s.stopped
}

// Spend is Charge for work that only looks for more or better sets. It also fails once it is time to settle.
func (s *Search) Spend(steps int) bool {
	if s.settling() || !s.Charge(steps) {
		s.gaveUp = true
		return false
	}
	return true
}

// Spent returns how many steps the search has taken.
func (s *Search) Spent() int { return s.spent }

// GaveUp reports whether the budget has cut a search short, so that a set may have been missed.
func (s *Search) GaveUp() bool { return s.gaveUp || s.stopped }

// Stopped reports whether the budget has ended all work.
func (s *Search) Stopped() bool { return s.stopped }

func (s *Search) settling() bool { return s.stopped || s.spent > s.budget.Settle }

// sparing reports whether to stop looking for nearer sets, so that this leaves enough for finding a place at all.
func (s *Search) sparing() bool { return s.stopped || s.spent > s.budget.Settle/2 }

// scanCost is the price of judging each node and each group by itself.
func (l *Layout) scanCost(q *Query) int {
	perSet := len(q.Needs)
	for _, need := range q.Needs {
		perSet += len(need.Spanning)
	}
	steps := 2 + perSet*(len(l.single)+2*len(q.Groups))/3
	if q.Closest || q.Cost != nil || q.MaxSockets > 0 {
		for _, group := range q.Groups {
			steps += 10 + group.Len()*group.Len()/4
		}
	}
	return steps
}
