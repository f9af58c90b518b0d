package placement

import (
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

const (
	// retrySteps is what a further try at placing one container costs, in steps of the search's budget.
	retrySteps = 20
	// maxGuesses bounds the passes that follow once that is used up.
	maxGuesses = 4
)

// An attempt places one pod under one policy.
type attempt struct {
	*Planner
	snapshot *state.Snapshot // for naming pods in a refusal; nil if none is to be explained
	policy   topology.Policy
	search   topology.Search
	free     room // before the pod

	pod     *state.Pod     // filled in as the attempt goes
	demands []state.Demand // the effective ones, by container
	peak    state.Demand
	// whole is the pod's own allocation, if it gets one.
	whole state.Demand
	// order lists the containers with demands: those that keep running, then the init containers,
	// which fit in between.
	order []int

	// given is the choice for all containers, in scope pod.
	given *choice
	// socketWide lets CPUs come from anywhere in the chosen nodes' sockets, as align-by-socket allows.
	// That can leave room on a node for a later container's device.
	socketWide bool
	// backtrack has an earlier container move when a later one finds no place.
	backtrack bool
	// excess, if set, rules out the plans for which it is true.
	excess func(*attempt) bool
	// favoured are offered first to sidecars and apps: they are where the init containers went.
	favoured []topology.Set
	// misaligned are the containers for which best-effort has settled for a set that is not preferred.
	misaligned topology.Set

	refusal *state.Refusal // the in-order plan's failure
	stuck   int            // the step at which the last pass in order failed
}

func (p *Planner) newAttempt(s *state.Snapshot, usage state.Usage, request *state.Pod, policy topology.Policy) *attempt {
	a := &attempt{
		Planner: p, snapshot: s, policy: policy, search: p.layout.NewSearch(),
		pod: request.Clone(), demands: make([]state.Demand, len(request.Containers)), order: make([]int, 0, len(request.Containers)),
	}
	hasWhole := request.PodLevel != nil && p.podLevel && p.alignment.Scope == topology.ScopePod
	if hasWhole {
		a.whole = p.effective(request.PodLevel.Demand, usage)
	}
	var peak state.Peak
	for i, c := range request.Containers {
		d := p.effective(c.Demand, usage)
		if request.PodLevel != nil && !p.podLevel {
			d.CPUs, d.Memory = 0, nil
		} else if hasWhole && a.whole.CPUs == 0 {
			d.CPUs = 0
		}
		a.demands[i] = d
		peak.Add(c.Kind, d)
	}
	a.peak = peak.Demand()
	for i := range request.InitsLast() {
		if !a.demands[i].IsZero() {
			a.order = append(a.order, i)
		}
	}
	if a.free = p.roomIn(usage, a.peak.Devices); !request.Within.IsEmpty() {
		a.confine()
	}
	return a
}

func (a *attempt) run() (*state.Pod, *state.Refusal) {
	asOne := a.alignment.Scope == topology.ScopePod && a.policy != topology.PolicyNone || !a.whole.IsZero()
	placed := asOne && a.placeAsOne() || !asOne && a.placeEach()
	if a.steps != nil {
		*a.steps += a.search.Spent()
	}
	if placed {
		return a.pod, nil
	}
	if a.search.GaveUp() {
		a.refusal.Detail += " (the search hit its budget of steps, so a place may exist)"
	}
	return nil, a.refusal
}

// hasInits reports whether an init container has another container to take turns with.
func (a *attempt) hasInits() bool {
	return len(a.order) > 1 && a.pod.Containers[a.order[len(a.order)-1]].Kind == state.Init
}

// place assigns the containers from that step of the order on. For an init container, left is unused.
func (a *attempt) place(step int, left room) (placed bool) {
	if step == len(a.order) {
		return a.excess == nil || !a.excess(a)
	}
	i := a.order[step]
	c := &a.pod.Containers[i]
	seat := seat{index: i, name: c.Name, demand: a.demands[i], anchors: a.anchorsOf(*c), room: left}
	if c.Kind == state.Init {
		// This goes through the earlier containers, for each of the sets that they have.
		if a.backtrack && !a.search.Spend(step*step/retrySteps) {
			return false
		}
		a.shareWithPod(&seat, step)
	}
	first := true
	a.choices(&seat, func(where choice) (goOn bool) {
		if (a.backtrack || !first) && !a.search.Spend(retrySteps) {
			return false
		}
		first = false
		var hopeless bool
		if c.Assignment, placed, hopeless = a.assign(&seat, where); !placed {
			return !hopeless
		}
		if !a.backtrack && a.given == nil {
			a.refusal = nil // an earlier choice may have failed, but this container is not the obstacle
		}
		next := left
		if c.Kind != state.Init && step+1 < len(a.order) {
			next = left.after(c)
		}
		placed = a.place(step+1, next)
		return !placed && a.backtrack
	})
	if !placed && !a.backtrack {
		a.stuck = max(a.stuck, step)
	}
	return placed
}
