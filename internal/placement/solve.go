package placement

// Solving is the one search. From the outside in:
//
//	solve.go        the fallbacks, each of which is an attempt with a looser spec
//	attempt.go      one attempt: the containers in order, and podscope.go for all as one
//	backtrack.go    other nodes for the earlier containers, if a later one fails or the pod holds too much
//	candidates.go   which sets of NUMA nodes a container is offered, best first
//	misaligned.go   what best-effort offers if no set is preferred
//	assign.go       its CPUs and memory within one such set, and devices.go its devices
//
// explain.go turns the first failure into a refusal. hint.go narrows the search to one place, and kubelet.go to
// what a stock kubelet would find.

import (
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A solver does all the planning for one pod, within one budget.
type solver struct {
	planner *Planner
	budget  topology.Budget
	search  topology.Search
}

func (v View) newSolver() *solver {
	s := &solver{planner: v.planner}
	s.budget = topology.Budget{Settle: settleSteps, Stop: stopSteps, Interrupt: v.interrupt}
	s.search = v.planner.layout.NewSearchWithin(&s.budget)
	return s
}

// solve returns the attempt that has placed the pod, or the one whose failure stands. For the purposes
// that may leave parts unpinned, there is always a place.
func (s *solver) solve(g goal, others neighbours) *attempt {
	result := s.solveInPlace(g, others)
	if !result.placed && g.purpose == repair {
		moved := g
		moved.pod = g.pod.Stripped(unpinAndUnalign)
		result = s.solveInPlace(moved, others)
	}
	if !result.placed && (g.purpose == repair || g.purpose == pinning) {
		return &attempt{placed: true, planned: s.solvePartByPart(g, others)}
	}
	return result
}

// solveInPlace keeps all that the goal's pod holds.
func (s *solver) solveInPlace(g goal, others neighbours) *attempt {
	if !s.search.Charge(resolveCost(g.pod)) {
		return &attempt{spec: &spec{goal: g}, search: &s.search}
	}
	result := s.solveSpec(s.planner.resolve(g, others.usage), others)
	if !result.placed || g.hint != nil && g.hint.hasDevices {
		return result
	}
	result.pairDevices()
	if g.purpose == admission && g.hint == nil {
		result.planned = s.followDevices(result.planned, others)
	}
	return result
}

// solveSpec gives up alignment last.
func (s *solver) solveSpec(spec *spec, others neighbours) *attempt {
	if spec.singlePass() {
		return s.attempt(spec, others)
	}
	result := s.solveAligned(spec, others)
	if result.placed || spec.alignment.Policy != topology.PolicyBestEffort {
		return result
	}
	if spec.asOne && spec.whole.demand.IsZero() && len(spec.containers) > 1 {
		if again := s.solveAligned(spec.eachByItself(), others); again.placed {
			return again
		}
	}
	return s.solveAligned(spec.unaligned(), others)
}

var relaxations = [...]func(*spec) *spec{
	(*spec).redividing,
	(*spec).ignoringKinds,
	(*spec).acrossSockets,
	(*spec).packed,
}

// solveAligned lets earlier parts have other shares, or other CPUs on their nodes or sockets, if a later one then fits.
func (s *solver) solveAligned(first *spec, others neighbours) *attempt {
	result := s.attempt(first, others)
	if result.placed || len(first.containers) == 1 && first.whole.demand.IsZero() {
		return result
	}
	last := first
	for _, relax := range relaxations {
		relaxed := relax(last)
		if relaxed == last {
			continue
		}
		if again := s.attempt(relaxed, others); again.placed {
			return again
		}
		last = relaxed
	}
	return result
}

// solvePartByPart gives each part its CPUs and its memory if there is room. One that cannot have all
// its CPUs lets go of those that it kept.
func (s *solver) solvePartByPart(g goal, others neighbours) *ledger.Pod {
	pod := g.pod.Clone()
	for _, part := range partsOf(pod) {
		for _, kind := range [...]wanted{wantCPUs, wantMemory} {
			if !g.wants(part).has(kind) || !lacks(pod, part, kind) || s.search.Stopped() {
				continue
			}
			one := goal{purpose: addition, pod: pod, wants: wantsOnly(part, kind)}
			if result := s.solveInPlace(one, others); result.placed {
				pod = result.planned
			}
		}
		if lacks(pod, part, wantCPUs) {
			_, held := partOf(pod, part)
			held.DropCPUs()
		}
	}
	return pod
}

// lacks reports whether a part has less of its CPUs or its memory than its manifest asks for.
func lacks(pod *ledger.Pod, part int, kind wanted) bool {
	asked, held := partOf(pod, part)
	if kind == wantCPUs {
		return held.CPUs.Len() < asked.CPUs
	}
	return held.Mems.IsEmpty() && len(asked.Memory) > 0
}

func unpin(a *ledger.Assignment) {
	a.DropCPUs()
	a.DropMemory()
}

func unpinAndUnalign(a *ledger.Assignment) {
	unpin(a)
	a.Nodes = nil
}
