package placement

// The first pass goes in order and never looks back, as the kubelet does. If it fails, or if init containers
// make the pod hold more than its effective request, the earlier containers try their other choices. That can
// use up the budget on the last containers' choices, and never get back to the first's. So a few single passes
// follow, each with a guess at what went wrong.

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// maxGuesses bounds the passes with another order.
const maxGuesses = 4

// backtracking is how the present pass differs from the first.
type backtracking struct {
	// backtracks has an earlier container move when a later one finds no place.
	backtracks bool
	// excess, if set, rules out the plans for which it is true.
	excess func() bool
	// favoured, if set, has the init containers of an earlier pass.
	// Sidecars and apps take their nodes and devices first.
	favoured *ledger.Pod
	// misaligned are the containers for which best-effort has settled for a set that is not preferred.
	misaligned topology.Set
	// stuck is the step at which the last single pass failed.
	stuck int
}

// placeEach finds nodes for each container by itself.
func (a *attempt) placeEach() bool {
	if !a.procedure.looksBack() {
		return a.place(0, a.free)
	}
	if !a.place(0, a.free) && !a.placeByBacktracking() {
		return false
	}
	if a.hasInits() && !a.keeps {
		a.shedExcess()
	}
	return true
}

// placeByBacktracking leaves the first pass's failure as it is.
func (a *attempt) placeByBacktracking() bool {
	if a.stuck == 0 || !a.totalsFit() || a.failedOnOddCount() {
		return false
	}
	first := a.failure
	placed := a.fitsAlone(a.order[a.stuck]) && (a.placeWithBacktracking() || a.placeHardestFirst())
	a.failure = first
	return placed
}

func (a *attempt) fitsAlone(container part) bool {
	if a.containers[container].kind == ledger.Init {
		return true // it may fit only in a set of nodes that another container opens
	}
	alone := *a
	alone.order = []part{container}
	return alone.place(0, a.free)
}

func (a *attempt) placeWithBacktracking() bool {
	a.backtracks = true
	return a.place(0, a.free)
}

// guess is a single pass, for when backtracking has given up, or cannot help: it changes only the nodes, and
// not a container's shares or devices on those.
func (a *attempt) guess() bool {
	isWorthIt := a.search.GaveUp() || a.memoryMode == splitMemory{} || a.pairing == requiredPairing{}
	if !isWorthIt || a.search.Spent() > lastResortSteps {
		return false
	}
	a.backtracks = false
	a.stuck = 0
	return a.place(0, a.free)
}

// placeHardestFirst lets each container that finds no place choose before the others.
func (a *attempt) placeHardestFirst() bool {
	for range maxGuesses {
		hardest := a.order[a.stuck]
		if a.stuck == 0 || a.containers[hardest].kind == ledger.Init {
			break
		}
		a.order = slices.Concat([]part{hardest}, a.order[:a.stuck], a.order[a.stuck+1:])
		if a.guess() {
			return true
		}
	}
	return false
}

// shedExcess looks for a plan that holds less. CPUs and devices are worth saving even where memory cannot
// be, and some CPUs where not all can.
func (a *attempt) shedExcess() {
	if a.shed(a.holdsExcessCPUsOrDevices) {
		a.shed(func() bool { return a.holdsExcessMemory() || a.holdsExcessCPUsOrDevices() })
		return
	}
	for held := a.planned.CPUs().Len(); held > a.peak.CPUs; held = a.planned.CPUs().Len() {
		if !a.shed(func() bool { return a.planned.CPUs().Len() >= held }) {
			return
		}
	}
}

// shed looks for a plan without the excess. It keeps the present one, and returns false, if it finds none.
func (a *attempt) shed(excess func() bool) bool {
	a.excess = excess
	if !a.holdsTooMuch() {
		return true
	}
	sofar := a.planned.Clone()
	if a.placeWithBacktracking() {
		return true
	}
	a.favoured = sofar.Clone()
	a.favoured.Containers = slices.DeleteFunc(a.favoured.Containers, func(c ledger.Container) bool {
		return c.Kind != ledger.Init
	})
	if a.guess() {
		return true
	}
	a.planned = sofar
	return false
}

// holdsTooMuch judges a finished pass.
func (a *attempt) holdsTooMuch() bool {
	if a.excess == nil {
		return false
	}
	steps := positionCost*podCost(a.planned)/2 + len(a.containers)*len(a.free.memory)/4
	return !a.search.Charge(steps) || a.excess()
}

func (a *attempt) holdsExcessCPUsOrDevices() bool {
	return a.planned.CPUs().Len() > a.total().CPUs || a.holdsExcessDevices()
}

func (a *attempt) holdsExcessDevices() bool {
	return slices.ContainsFunc(a.free.devices, func(d deviceSet) bool {
		return int64(d.Positions(a.planned.Devices(d.Resource)).Len()) > a.peak.Devices.Of(d.Resource)
	})
}

func (a *attempt) holdsExcessMemory() bool {
	var memory ledger.Amounts
	for _, block := range a.planned.Memory() {
		memory = memory.Plus(block.Amounts)
	}
	return len(memory.Minus(a.total().Memory)) > 0
}

// totalsFit reports whether the machine as a whole has enough free. If not, no choice of nodes can help.
func (a *attempt) totalsFit() bool {
	total := a.total()
	for _, amount := range total.Memory {
		if a.memory.Need(amount, a.free.memory).Supply(a.nodes) < amount.Quantity {
			return false
		}
	}
	for _, amount := range total.Devices {
		if int64(a.free.devices.of(amount.Resource).positions.Len()) < amount.Quantity {
			return false
		}
	}
	return total.CPUs <= a.free.cpus.Intersect(a.givableCPUs).Len()
}

// failedOnOddCount reports whether a container has failed because it asks for no whole number of cores.
func (a *attempt) failedOnOddCount() bool {
	return a.failure.cause == splitCore && !a.isWholeCores(a.failure.request.demand.CPUs)
}
