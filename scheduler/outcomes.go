package scheduler

// Filter asks about each pod on hundreds of nodes, so it avoids whole plans: by a shortcut where that is sure of the
// planner's verdict, and otherwise by remembering the outcome for each kind of pod.

import (
	"math/rand/v2"
	"slices"
	"sync"
	"unique"

	"github.com/berth/berth/internal/placement"
)

// maxOutcomes is how many kinds of pod a forecast remembers.
const maxOutcomes = 128

// A kind is the same for pods that one forecast judges alike.
type kind struct {
	signature unique.Handle[string]
	claimed   *choices
	// selected is the class that selects such a pod, if any does.
	selected  string
	hasClaims bool
}

// An outcomeCache has no hints, since each names one pod's UID. The zero value is ready.
type outcomeCache struct {
	mu sync.Mutex
	// Each kind has its outcome at the same index; two slices are quicker to search than one of pairs.
	kinds    []kind
	outcomes []outcome
}

// outcomeOf is that of judge, for a node without nominated pods.
func (f *forecast) outcomeOf(r *request, claimed *choices) outcome {
	if claimed == nil {
		if p, known := f.shortcut(&r.plain); known {
			return p.outcome
		}
	}
	selected := placement.View(*f.view).Planner().SelectedClass(r.pod.Namespace, r.pod.Labels)
	return f.outcomes.get(kind{r.signature, claimed, selected, r.hasClaims}, func() outcome {
		return best(r, claimed, func(o *option) proposal {
			if p, known := f.shortcut(o); known {
				return p
			}
			return f.judgeOption(o, nil)
		}).outcome
	})
}

func (c *outcomeCache) get(k kind, judge func() outcome) outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	if at := slices.Index(c.kinds, k); at >= 0 {
		return c.outcomes[at]
	}
	result := judge()
	if len(c.outcomes) < maxOutcomes {
		c.kinds = append(c.kinds, k)
		c.outcomes = append(c.outcomes, result)
	} else {
		at := rand.IntN(maxOutcomes)
		c.kinds[at] = k
		c.outcomes[at] = result
	}
	return result
}

// shortcut returns what judgeOption would, but for the plan and the hint, or false if it takes a plan to tell.
func (f *forecast) shortcut(o *option) (proposal, bool) {
	f.counted.Do(func() { f.room = placement.View(*f.view).Room() })
	place, known := f.room.Shortcut(&o.outline)
	if !known {
		return proposal{}, false
	}
	m := meritsOfClaims(o.allocation, place.Nodes)
	if place.Nodes.IsEmpty() {
		if !m.isNowhere {
			m.mostLeft = max(m.mostLeft, placement.MostLeft(f.view.Snapshot(), o.allocation.nodes))
		}
		return accepted(o, m, nil), true
	}
	m.mostLeft = max(m.mostLeft, place.MostLeft)
	getsHint := f.followsHints && o.mayHaveHint()
	return accepted(o, m, nil), f.certain && (len(f.assumed) == 0 || getsHint)
}
