package placement

import (
	"slices"

	"github.com/berth/berth/state"
)

// placeEach finds nodes for each container. It goes in order, as the kubelet does, and looks further
// only if that fails or holds too much.
func (a *attempt) placeEach() bool {
	if !a.place(0, a.free) {
		inOrder := a.refusal
		if a.backtrack = true; !a.worthBacktracking() || !a.place(0, a.free) && !a.placeHardestFirst() {
			a.refusal = inOrder
			return false
		}
	}
	if !a.hasInits() {
		return true
	}
	// CPUs and devices are worth saving even where memory cannot be, and some CPUs where not all can.
	if a.shed((*attempt).exclusiveExcess) {
		a.shed((*attempt).anyExcess)
		return true
	}
	for held := a.pod.CPUs().Len(); held > a.peak.CPUs; held = a.pod.CPUs().Len() {
		if !a.shed(func(a *attempt) bool { return a.pod.CPUs().Len() >= held }) {
			break
		}
	}
	return true
}

// guess is one pass in order, for when backtracking has used up the budget on the last containers'
// choices, and never got back to the first's. It has a budget of its own.
func (a *attempt) guess() bool {
	spent := a.search
	defer func() { a.search = spent }()
	a.search, a.backtrack, a.stuck = a.layout.NewSearch(), false, 0
	return a.place(0, a.free)
}

// placeHardestFirst lets each container that finds no place choose before the others.
func (a *attempt) placeHardestFirst() bool {
	for range maxGuesses {
		hardest := a.order[a.stuck]
		if !a.search.GaveUp() || a.stuck == 0 || a.pod.Containers[hardest].Kind == state.Init {
			break
		}
		copy(a.order[1:], a.order[:a.stuck])
		if a.order[0] = hardest; a.guess() {
			return true
		}
	}
	return false
}

// shed looks for a plan without the excess that init containers cause. It keeps the present one, and
// returns false, if it finds none.
func (a *attempt) shed(excess func(*attempt) bool) bool {
	if !excess(a) {
		return true
	}
	sofar := a.pod.Clone()
	if a.backtrack, a.excess = true, excess; a.place(0, a.free) {
		return true
	}
	for _, c := range sofar.Containers {
		if c.Kind == state.Init {
			a.favoured = append(a.favoured, c.Nodes)
		}
	}
	if a.favoured = distinct(a.favoured); a.search.GaveUp() && a.guess() {
		return true
	}
	a.pod = sofar
	return false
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
