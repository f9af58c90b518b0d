package placement

// Solving is the one search. From the outside in:
//
//	wishes.go       a first try, with what is only preferred
//	solve.go        the fallbacks, each of which is an attempt with a looser spec
//	attempt.go      one attempt: the containers in order, and podscope.go for all as one
//	backtrack.go    other nodes for the earlier containers, if a later one fails or the pod holds too much
//	candidates.go   which sets of NUMA nodes a container is offered, best first
//	besteffort.go   what best-effort offers if no set is preferred
//	assign.go       what it gets within one such set: devices.go, cpus.go and memory.go
//	explain.go      the refusal, if the first failure stands

import (
	"slices"

	"github.com/berth/berth/internal/cpuchoice"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A solver does all the planning for one pod, within one budget.
type solver struct {
	planner *Planner
	budget  topology.Budget
	search  topology.Search
	// wishing has the budget for wishes. It is made when it is first needed.
	wishing *solver
}

func (v View) newSolver() *solver {
	return v.planner.newSolver(topology.Budget{Settle: settleSteps, Stop: stopSteps, Interrupt: v.interrupt})
}

func (p *Planner) newSolver(budget topology.Budget) *solver {
	s := &solver{planner: p, budget: budget}
	s.search = p.layout.NewSearchWithin(&s.budget)
	return s
}

// solve keeps all that the goal's pod holds. It returns the attempt that has placed the pod, or the one whose
// failure stands.
func (s *solver) solve(g goal, others neighbours) *attempt {
	if result := s.solveWithWishes(g, others); result != nil {
		return result
	}
	return s.solveGoal(g, others)
}

func (s *solver) solveGoal(g goal, others neighbours) *attempt {
	if !s.search.Charge(resolveCost(g.pod)) {
		return &attempt{problem: problem{spec: &spec{goal: g}, search: &s.search}}
	}
	result := s.solveSpec(s.planner.specOf(g, others.usage), others)
	if result.placed {
		result.procedure.finish(s, result)
	}
	return result
}

// solveSpec gives up alignment last.
func (s *solver) solveSpec(spec *spec, others neighbours) *attempt {
	if !spec.procedure.looksBack() {
		return s.attempt(spec, others)
	}
	result := s.solveAligned(spec, others)
	if result.placed || spec.Alignment.Policy != topology.PolicyBestEffort {
		return result
	}
	if spec.alignsAsOne() && spec.whole.demand.IsZero() && len(spec.containers) > 1 {
		eachByItself := *spec
		eachByItself.Alignment.Scope = topology.ScopeContainer
		if again := s.solveAligned(&eachByItself, others); again.placed {
			return again
		}
	}
	return s.solveAligned(spec.unaligned(), others)
}

// relaxations each loosen a spec further, or return nil if they would change nothing.
var relaxations = [...]func(*spec) *spec{
	(*spec).redividing,
	(*spec).ignoringKinds,
	(*spec).acrossSockets,
	(*spec).packed,
}

// solveAligned lets earlier parts have other shares, or other CPUs on their nodes or sockets, if a later one then fits.
func (s *solver) solveAligned(spec *spec, others neighbours) *attempt {
	result := s.attempt(spec, others)
	if result.placed || len(spec.containers) == 1 && spec.whole.demand.IsZero() {
		return result
	}
	for _, relax := range relaxations {
		relaxed := relax(spec)
		if relaxed == nil {
			continue
		}
		if again := s.attempt(relaxed, others); again.placed {
			return again
		}
		spec = relaxed
	}
	return result
}

// unaligned returns the spec under the topology policy none.
func (s *spec) unaligned() *spec {
	relaxed := *s
	relaxed.Alignment = noAlignment
	return &relaxed
}

// redividing forgets the shares of split memory, so that they are divided again.
func (s *spec) redividing() *spec {
	if !hasShares(s.pod) {
		return nil
	}
	relaxed := *s
	relaxed.pod = s.pod.Stripped(func(a *ledger.Assignment) { a.Shares = nil })
	relaxed.containers = slices.Clone(s.containers)
	for _, part := range partsOf(s.pod) {
		_, relaxed.requestOf(part).keep = part.of(relaxed.pod)
	}
	return &relaxed
}

// ignoringKinds treats all CPUs as alike, since kinds must not cost a pod its place.
func (s *spec) ignoringKinds() *spec {
	if !s.cpu.HasKinds() {
		return nil
	}
	return s.withCPUManager(s.cpu.IgnoringKinds())
}

// acrossSockets can leave room on a node for a later container's device.
func (s *spec) acrossSockets() *spec {
	if !s.cpu.Options().AlignBySocket || s.Alignment.Policy == topology.PolicyNone {
		return nil
	}
	relaxed := *s
	relaxed.cpuRange = cpusInSockets
	return &relaxed
}

// packed takes whole nodes before it spreads CPUs or picks caches, as the kubelet does. That can leave another
// node to a later container.
func (s *spec) packed() *spec {
	if !s.cpu.Shapes() || s.Alignment.Policy == topology.PolicyNone {
		return nil
	}
	return s.withCPUManager(s.cpu.Packing())
}

func (s *spec) withCPUManager(cpu *cpuchoice.Chooser) *spec {
	relaxed := *s
	relaxed.managers = new(*s.managers)
	relaxed.cpu = cpu
	return &relaxed
}
