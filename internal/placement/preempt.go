package placement

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// DisruptionBudget says how many of some pods may be evicted. Each further one is a violation.
type DisruptionBudget struct {
	Pods    []types.UID
	Allowed int
}

// Eviction is a set of victims, and what it would gain and cost.
type Eviction struct {
	Victims    []*ledger.Pod // in the order of their admission
	Violations int
	// Nodes are where the pod would then go.
	Nodes topology.Set
	top   int32
}

// Compare orders evictions from the best: by violations, top priority, and number of victims, and
// then by sparing the earliest admitted pods.
func (e Eviction) Compare(other Eviction) int {
	by := cmp.Or(
		cmp.Compare(e.Violations, other.Violations),
		cmp.Compare(e.top, other.top),
		cmp.Compare(len(e.Victims), len(other.Victims)),
	)
	if by != 0 {
		return by
	}
	return slices.CompareFunc(other.Victims, e.Victims, byOrder)
}

func byOrder(a, b *ledger.Pod) int { return cmp.Compare(a.Order, b.Order) }

// Preemption is the search for one pod's victims in one snapshot.
type Preemption struct {
	// view leaves out the terminating pods, which are going already.
	view     View
	going    []types.UID
	spec     *spec
	refusal  *ledger.Refusal
	demand   ledger.Demand // of the pod as a whole
	budgets  []DisruptionBudget
	covering map[types.UID][]int // indexes of budgets

	// The work so far. gaveUp is set once a trial has run out of time.
	trials, steps int
	gaveUp        bool
}

// PreemptQuery says what, apart from priorities, bears on the choice of victims.
type PreemptQuery struct {
	Budgets []DisruptionBudget
	Policy  *v1.PreemptionPolicy
	// Alternatives is the most evictions to return.
	Alternatives int
}

// Preempt returns evictions, best first. Each makes room, and has no needless victim. A pod that needs no
// victims gets one eviction without any, and no Preemption. Each trial has a budget of its own.
func (v View) Preempt(request *ledger.Pod, query PreemptQuery) (*Preemption, []Eviction, error) {
	request, refusal := v.prepared(request)
	if refusal != nil {
		return nil, nil, refusal
	}
	planned, err := v.Admit(request)
	if err == nil {
		return nil, []Eviction{{Nodes: v.planner.NodesOf(planned)}}, nil
	}
	refusal, refused := errors.AsType[*ledger.Refusal](err)
	if known := v.snapshot.Pod(request.UID); !refused || known != nil && known.Standing().MayLackDevices() {
		return nil, nil, err
	}
	x := v.newPreemption(request, query.Budgets)
	x.refusal = refusal
	if obstacle := x.view.obstacle(request, true); obstacle != nil {
		return nil, nil, namingClass(obstacle, request)
	}
	if none, err := x.Judge(nil); err == nil {
		return nil, []Eviction{none}, nil
	}
	if query.Policy != nil && *query.Policy == v1.PreemptNever {
		return nil, nil, x.Refuse("its preemptionPolicy is Never")
	}
	found := x.search(query.Alternatives)
	if len(found) == 0 && x.gaveUp {
		x.refusal.Err = ErrOutOfTime
		x.refusal.Retryable = true
		return nil, nil, x.Refuse("no victims were found")
	}
	if len(found) == 0 {
		return nil, nil, x.Refuse("evicting pods of lower priority would not make room")
	}
	return x, found, nil
}

// Refuse returns the pod's refusal, with why there are no victims.
func (x *Preemption) Refuse(cause string) *ledger.Refusal {
	x.refusal.Detail += "; " + cause
	return x.refusal
}

func (v View) newPreemption(request *ledger.Pod, budgets []DisruptionBudget) *Preemption {
	x := &Preemption{budgets: budgets, covering: map[types.UID][]int{}}
	for _, pod := range v.snapshot.Passing() {
		if pod.Phase() == ledger.Terminating && pod.UID != request.UID {
			x.going = append(x.going, pod.UID)
		}
	}
	v.snapshot = v.snapshot.Without(x.going...)
	x.view = v
	if known := v.snapshot.Pod(request.UID); known != nil && known.Standing() == ledger.StandingTracked {
		request = withManifest(known, request)
	}
	x.spec = v.planner.specOf(admissionOf(request), v.snapshot.Usage())
	x.demand = x.spec.total()
	for i, budget := range budgets {
		for _, uid := range budget.Pods {
			if !slices.Contains(x.covering[uid], i) {
				x.covering[uid] = append(x.covering[uid], i)
			}
		}
	}
	return x
}

// mayEvict spares a pod whose priority is not known yet.
func (x *Preemption) mayEvict(pod *ledger.Pod) bool {
	return pod.Standing().HasManifest() && pod.Priority < x.spec.pod.Priority && pod.UID != x.spec.pod.UID
}

func (x *Preemption) search(most int) []Eviction {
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
func (x *Preemption) candidates() []*ledger.Pod {
	return slices.DeleteFunc(x.view.snapshot.Pods(), func(pod *ledger.Pod) bool {
		return !x.mayEvict(pod) || !x.holdsWhatIsNeeded(pod)
	})
}

func (x *Preemption) holdsWhatIsNeeded(pod *ledger.Pod) bool {
	if x.demand.CPUs > 0 && !pod.CPUs().IsEmpty() {
		return true
	}
	if len(x.demand.Memory) > 0 && hasMemoryOn(pod, func(nodes topology.Set) bool { return !nodes.IsEmpty() }) {
		return true
	}
	return slices.ContainsFunc(x.demand.Devices, func(d ledger.Amount) bool { return len(pod.Devices(d.Resource)) > 0 })
}

// Judge checks a set of victims that somebody else has named.
func (x *Preemption) Judge(uids []types.UID) (Eviction, error) {
	var victims []*ledger.Pod
	for _, uid := range slices.Compact(slices.Sorted(slices.Values(uids))) {
		switch pod := x.view.snapshot.Pod(uid); {
		case slices.Contains(x.going, uid):
		case pod == nil:
			return Eviction{}, fmt.Errorf("the victim %.100q is unknown", uid)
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
func (x *Preemption) price(victims []*ledger.Pod) Eviction {
	slices.SortFunc(victims, byOrder)
	e := Eviction{Victims: victims, top: math.MinInt32}
	var evicted map[int]int // by budget
	for _, pod := range victims {
		e.top = max(e.top, pod.Priority)
		for _, i := range x.covering[pod.UID] {
			if evicted == nil {
				evicted = map[int]int{}
			}
			evicted[i]++
			if evicted[i] > x.budgets[i].Allowed {
				e.Violations++
			}
		}
	}
	return e
}

// makesRoom fills in the eviction's nodes if it does.
func (x *Preemption) makesRoom(e *Eviction) bool {
	result := x.try(x.spec, x.without(e.Victims))
	if result != nil {
		e.Nodes = x.view.planner.NodesOf(result)
	}
	return result != nil
}

func (x *Preemption) without(victims []*ledger.Pod) ledger.Usage {
	usage := x.view.othersThan(x.spec.pod).usage
	for _, pod := range victims {
		usage = usage.Without(pod)
	}
	return usage
}

// hasRoom is quicker than a plan, which it may skip or simplify.
func (x *Preemption) hasRoom(usage ledger.Usage) bool {
	x.trials++
	if x.spec.cpu.Allocatable().Len()-usage.CPUs.Len() < x.demand.CPUs {
		return false
	}
	if x.spec.Alignment.Policy == topology.PolicyBestEffort && x.monotonic() {
		// Alignment only decides where one container goes, and not whether it does.
		return x.try(x.spec.unaligned(), usage) != nil
	}
	return x.try(x.spec, usage) != nil
}

// try returns the pod's plan beside the usage, or nil.
func (x *Preemption) try(spec *spec, usage ledger.Usage) *ledger.Pod {
	if x.view.interrupted() {
		return nil
	}
	s := x.view.newSolver()
	snapshot := x.view.snapshot
	result := s.solveSpec(spec, neighbours{usage: usage, own: snapshot.Pod(spec.pod.UID), snapshot: snapshot})
	x.steps += s.search.Spent()
	if !result.placed {
		x.gaveUp = x.gaveUp || result.mayHavePlace()
		return nil
	}
	return result.planned
}
