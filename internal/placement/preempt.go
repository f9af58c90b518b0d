package placement

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// Budget is a disruption budget: how many of some pods may be evicted without violating it.
type Budget struct {
	Pods    []types.UID
	Allowed int
}

// Eviction is a set of victims, and what it would gain and cost.
type Eviction struct {
	Victims    []*state.Pod // in the order of their admission
	Violations int
	// Nodes are where the pod would then go.
	Nodes topology.Set
	top   int32
}

// Compare orders evictions from the best: by violations, top priority, and number of victims, and
// then by sparing the earliest admitted pods.
func (e Eviction) Compare(other Eviction) int {
	if by := cmp.Or(cmp.Compare(e.Violations, other.Violations), cmp.Compare(e.top, other.top), cmp.Compare(len(e.Victims), len(other.Victims))); by != 0 {
		return by
	}
	return slices.CompareFunc(other.Victims, e.Victims, byOrder)
}

func byOrder(a, b *state.Pod) int { return cmp.Compare(a.Order, b.Order) }

// Preemption is the search for one pod's victims in one snapshot.
type Preemption struct {
	*Planner
	snapshot *state.Snapshot
	request  *state.Pod
	demand   state.Demand // the effective one
	budgets  []Budget
	covering map[types.UID][]int // indexes of budgets
	// usage leaves out the terminating pods, which are going already.
	usage   state.Usage
	givenUp func() bool
	trials  int
}

// NewPreemption prepares a search. Once givenUp returns true, it soon ends, and its results mean nothing.
func (p *Planner) NewPreemption(s *state.Snapshot, request *state.Pod, budgets []Budget, givenUp func() bool) *Preemption {
	metered := *p
	metered.steps = new(int)
	x := &Preemption{Planner: &metered, givenUp: givenUp, snapshot: s, request: request, budgets: budgets, covering: map[types.UID][]int{}, usage: s.Usage()}
	x.demand = p.newAttempt(nil, x.usage, request, p.alignment.Policy).total()
	for _, pod := range s.Passing() {
		if pod.Phase() == state.Terminating {
			x.usage = x.usage.Without(pod)
		}
	}
	for i, budget := range budgets {
		for _, uid := range budget.Pods {
			if !slices.Contains(x.covering[uid], i) {
				x.covering[uid] = append(x.covering[uid], i)
			}
		}
	}
	return x
}

// Obstacle returns a refusal that no eviction can get round, or nil.
func (x *Preemption) Obstacle() *state.Refusal {
	if x.snapshot.Incomplete() {
		return awaitsAdoption(x.request)
	}
	return missingPlugin(x.usage, x.request)
}

// mayEvict spares a pod whose priority is not known yet.
func (x *Preemption) mayEvict(pod *state.Pod) bool {
	return pod.Priority < x.request.Priority && (!pod.Partial || pod.Name != "") && !pod.IsTrackedOnly()
}

// Search returns up to that many evictions, best first. Each makes room, and has no needless victim.
func (x *Preemption) Search(most int) []Eviction {
	candidates := x.candidates()
	if len(candidates) <= exactCandidates {
		if found, complete := x.searchAll(candidates, most); complete || len(found) > 0 {
			return found
		}
	}
	found := x.searchByNode(candidates)
	slices.SortFunc(found, Eviction.Compare)
	found = slices.CompactFunc(found, func(a, b Eviction) bool { return a.Compare(b) == 0 })
	return found[:min(most, len(found))]
}

// candidates are the pods that may be evicted, and hold something of a kind that the pod needs.
func (x *Preemption) candidates() []*state.Pod {
	return slices.DeleteFunc(x.snapshot.Pods(), func(pod *state.Pod) bool {
		useful := x.demand.CPUs > 0 && !pod.CPUs().IsEmpty() ||
			len(x.demand.Memory) > 0 && hasMemoryOn(pod, func(nodes topology.Set) bool { return !nodes.IsEmpty() }) ||
			slices.ContainsFunc(x.demand.Devices, func(d state.Amount) bool { return len(pod.Devices(d.Resource)) > 0 })
		return !useful || !x.mayEvict(pod) || pod.Phase() == state.Terminating
	})
}

// Judge checks a set of victims that somebody else has named.
func (x *Preemption) Judge(uids []types.UID) (Eviction, error) {
	var victims []*state.Pod
	for _, uid := range slices.Compact(slices.Sorted(slices.Values(uids))) {
		switch pod := x.snapshot.Pod(uid); {
		case pod == nil:
			return Eviction{}, fmt.Errorf("the victim %.100q is unknown", uid)
		case pod.Phase() == state.Terminating:
		case !x.mayEvict(pod):
			return Eviction{}, fmt.Errorf("the victim %v is protected, since its priority is not lower", pod)
		default:
			victims = append(victims, pod)
		}
	}
	e := x.price(victims)
	if !x.makesRoom(&e) {
		return Eviction{}, fmt.Errorf("the victims %v do not make room", e.Victims)
	}
	return e, nil
}

// price sorts the victims.
func (x *Preemption) price(victims []*state.Pod) Eviction {
	slices.SortFunc(victims, byOrder)
	e := Eviction{Victims: victims, top: math.MinInt32}
	var evicted map[int]int // by budget
	for _, pod := range victims {
		e.top = max(e.top, pod.Priority)
		for _, i := range x.covering[pod.UID] {
			if evicted == nil {
				evicted = map[int]int{}
			}
			if evicted[i]++; evicted[i] > x.budgets[i].Allowed {
				e.Violations++
			}
		}
	}
	return e
}

// makesRoom fills in the eviction's nodes if it does.
func (x *Preemption) makesRoom(e *Eviction) bool {
	if x.givenUp() {
		return false
	}
	planned := x.fits(x.without(e.Victims), x.request)
	if planned != nil {
		e.Nodes = x.NodesOf(planned)
	}
	return planned != nil
}

func (x *Preemption) without(victims []*state.Pod) state.Usage {
	usage := x.usage
	for _, pod := range victims {
		usage = usage.Without(pod)
	}
	return usage
}

// hasRoom is quicker than a plan, which it may skip or simplify.
func (x *Preemption) hasRoom(usage state.Usage) bool {
	x.trials++
	if x.givenUp() || x.cpu.Allocatable().Len()-usage.CPUs.Len() < x.demand.CPUs {
		return false
	}
	if x.alignment.Policy == topology.PolicyBestEffort && x.monotonic() {
		// Alignment only decides where one container goes, and not whether it does.
		_, refusal := x.newAttempt(nil, usage, x.request, topology.PolicyNone).run()
		return refusal == nil && x.request.Within.Within(x.layout.Nodes())
	}
	return x.fits(usage, x.request) != nil
}
