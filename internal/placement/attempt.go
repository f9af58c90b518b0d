package placement

import (
	"slices"

	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// retrySteps is what a further try at placing one container costs, in steps of the search's budget.
const retrySteps = 20

// An attempt places one pod under one policy.
type attempt struct {
	*Planner
	snapshot *state.Snapshot // only for naming pods in a refusal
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
	// misaligned are the containers for which best-effort has settled for a set that is not preferred.
	misaligned topology.Set

	refusal *state.Refusal // the first failure, which is the in-order plan's
	stuck   int            // the step of that failure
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
	for _, inits := range [...]bool{false, true} {
		for i, c := range request.Containers {
			if (c.Kind == state.Init) == inits && !a.demands[i].IsZero() {
				a.order = append(a.order, i)
			}
		}
	}
	a.free = p.roomIn(usage, a.peak.Devices)
	return a
}

func (a *attempt) run() (*state.Pod, *state.Refusal) {
	asOne := a.alignment.Scope == topology.ScopePod && a.policy != topology.PolicyNone || !a.whole.IsZero()
	if asOne && a.placeAsOne() || !asOne && a.placeEach() {
		return a.pod, nil
	}
	if a.search.GaveUp() {
		a.refusal.Detail += " (the search hit its budget of steps, so a place may exist)"
	}
	return nil, a.refusal
}

// placeEach finds nodes for each container. It goes in order, as the kubelet does, and looks further
// only if that fails or holds too much.
func (a *attempt) placeEach() bool {
	if !a.place(0, a.free) {
		a.backtrack = true
		return a.worthBacktracking() && a.place(0, a.free)
	}
	if !a.hasInits() {
		return true
	}
	// Init containers can make the pod hold more than its effective request. CPUs and devices are
	// worth saving even where memory cannot be.
	for _, excess := range [...]func(*attempt) bool{(*attempt).exclusiveExcess, (*attempt).anyExcess} {
		if !excess(a) {
			continue
		}
		sofar := a.pod.Clone()
		if a.backtrack, a.excess = true, excess; !a.place(0, a.free) {
			a.pod = sofar
			break
		}
	}
	return true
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
	seat := seat{index: i, name: c.Name, demand: a.demands[i], room: left}
	if c.Kind == state.Init {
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

// worthBacktracking rules out the pods that no choice of nodes can help.
func (a *attempt) worthBacktracking() bool {
	if a.stuck == 0 || !a.totalsFit() {
		return false
	}
	i := a.order[a.stuck]
	if a.pod.Containers[i].Kind == state.Init {
		return true
	}
	alone := *a
	alone.order, alone.backtrack = []int{i}, false
	return alone.place(0, a.free)
}

func (a *attempt) totalsFit() bool {
	for _, request := range a.peak.Memory {
		if a.memory.Need(request, a.free.memory).Supply(a.layout.Nodes()) < request.Quantity {
			return false
		}
	}
	return a.peak.CPUs <= a.free.cpus.Len() && !slices.ContainsFunc(a.peak.Devices, func(request state.Amount) bool {
		return int64(a.free.stockOf(request.Resource).free.Len()) < request.Quantity
	})
}

func (a *attempt) exclusiveExcess() bool {
	return a.pod.CPUs().Len() > a.peak.CPUs || slices.ContainsFunc(a.free.devices, func(s stock) bool {
		return int64(s.Positions(a.pod.Devices(s.Resource)).Len()) > a.peak.Devices.Of(s.Resource)
	})
}

func (a *attempt) anyExcess() bool {
	var memory state.Amounts
	for _, block := range a.pod.Memory() {
		memory = memory.Plus(block.Amounts)
	}
	return len(memory.Minus(a.peak.Memory)) > 0 || a.exclusiveExcess()
}
