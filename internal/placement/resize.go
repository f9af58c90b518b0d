package placement

// A resize first shrinks all that is to shrink, which needs no search. What is left is what the pod keeps,
// and the solver adds the rest. A container that may be running holds on to what it loses until it has left it.

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/cpuchoice"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// Resize returns an admitted pod's entry with the request's CPUs and memory: its present one if nothing changes.
// It moves nothing: each container keeps its CPUs as far as it still asks for that many, and its nodes.
func (v View) Resize(request *ledger.Pod) (*ledger.Pod, error) {
	pod, err := v.resize(request)
	return pod, namingClass(err, v.snapshot.Pod(request.UID))
}

func (v View) resize(request *ledger.Pod) (*ledger.Pod, error) {
	if err := v.snapshot.Accepts(request.UID); err != nil {
		return nil, err
	}
	old := v.snapshot.Pod(request.UID)
	request = WithClass(request, old.Class)
	if old.SameDemands(request) {
		return withLocalRequestsOf(request, old), nil
	}
	if fault := notResizable(old, request); fault != "" {
		return nil, &ledger.Refusal{Reason: ledger.Infeasible, Pod: old.String(), Detail: fault}
	}
	if v.snapshot.Incomplete() {
		return nil, awaitsAdoption(old)
	}
	s := v.newSolver()
	pod, refusal := s.resize(old, request, v.othersThan(old))
	if refusal == nil {
		return pod, nil
	}
	if refusal.Retryable {
		return nil, refusal
	}
	confirmed := old.Stripped(func(a *ledger.Assignment) { a.Leaving = ledger.Leaving{} })
	if _, alone := s.resize(confirmed, request, neighbours{}); alone != nil {
		alone.Detail += "; that is so even without other pods"
		return nil, alone
	}
	refusal.Retryable = true
	refusal.Detail += "; it would fit without its neighbours"
	if old.IsResizing() {
		refusal.Detail += ", once its last resize is confirmed"
	}
	return nil, refusal
}

// withLocalRequestsOf returns a pod with the request's LocalMilliCPUs: the pod itself if it has those already.
// Both have the same containers.
func withLocalRequestsOf(request, pod *ledger.Pod) *ledger.Pod {
	same := func(a, b ledger.Container) bool { return a.LocalMilliCPUs == b.LocalMilliCPUs }
	if slices.EqualFunc(request.Containers, pod.Containers, same) {
		return pod
	}
	pod = pod.Clone()
	for i := range pod.Containers {
		pod.Containers[i].LocalMilliCPUs = request.Containers[i].LocalMilliCPUs
	}
	return pod
}

func notResizable(old, request *ledger.Pod) string {
	sameContainer := func(a, b ledger.Container) bool { return a.Name == b.Name && a.Kind == b.Kind }
	samePodLevel := (old.PodLevel == nil) == (request.PodLevel == nil)
	if !samePodLevel || !slices.EqualFunc(old.Containers, request.Containers, sameContainer) {
		return "a resize cannot add, remove or reorder containers or pod-level resources"
	}
	for _, part := range partsOf(old) {
		was, _ := part.of(old)
		now, _ := part.of(request)
		if !slices.Equal(was.Devices, now.Devices) {
			return "a resize cannot change devices"
		}
		if (len(was.Memory) == 0) != (len(now.Memory) == 0) {
			return "a resize cannot change whether the pod or a container is Guaranteed"
		}
	}
	return ""
}

func (s *solver) resize(old, request *ledger.Pod, others neighbours) (*ledger.Pod, *ledger.Refusal) {
	if !s.search.Charge(pairsCost(old) + 4*podCost(withoutDevices(old))) {
		return nil, outOfTime(old)
	}
	policy := s.planner.PolicyOf(old.Class)
	kept := withLocalRequestsOf(request, old).Clone()
	wants := map[part]wanted{}
	// The pod-level allocation comes last, since it must keep its containers' slices.
	for _, part := range slices.Backward(partsOf(old)) {
		demand, held := part.of(kept)
		asked, _ := part.of(request)
		count := policy.pinned(request, part).CPUs
		// A part stays as it is, pinned or not, unless its CPUs are what changes.
		if asked.CPUs != demand.CPUs || count != policy.pinned(old, part).CPUs {
			wants[part] |= wantCPUs
			if refusal := s.shrink(policy, kept, part, count); refusal != nil {
				return nil, refusal
			}
		}
		if !held.Mems.IsEmpty() && len(asked.Memory.Minus(demand.Memory)) > 0 {
			wants[part] |= wantMemory
		}
		*demand = *asked
	}
	noteLeaving(kept, old)

	result := s.solve(goal{purpose: resize, pod: kept, wants: func(part part) wanted { return wants[part] }}, others)
	if !result.placed {
		return nil, result.refusal()
	}
	pod := result.planned
	for _, part := range partsOf(pod) {
		_, before := part.of(kept)
		_, now := part.of(pod)
		if added := now.CPUs.Minus(before.CPUs); !added.IsEmpty() && !before.CPUs.IsEmpty() {
			now.Growth = append(slices.Clip(now.Growth), added)
		}
	}
	noteLeaving(pod, old)
	pod.Unpinned = pod.Unpinned && (pod.CPUs().Within(old.CPUs()) || policy.leavesUnpinned(pod))
	if !others.joinSharedPool(s.planner.sharedPool, pod) {
		return nil, &ledger.Refusal{
			Reason: ledger.UnexpectedAdmissionError,
			Pod:    pod.String(),
			Detail: "a running container would join the shared pool, which has no CPU",
		}
	}
	return pod, nil
}

// shrink leaves a part at most count CPUs. It gives up the latest additions first.
func (s *solver) shrink(policy *Policy, pod *ledger.Pod, part part, count int) *ledger.Refusal {
	_, held := part.of(pod)
	if count == 0 {
		held.CPUs = nil
		held.Growth = nil
	}
	if held.CPUs.Len() <= count {
		return nil
	}
	// A pod-level allocation must keep its containers' slices. A container had best keep what an init
	// container reuses, which the pod holds anyway.
	var slicesKept, alsoHeld topology.Set
	for j := range pod.Containers {
		switch cpus := pod.Containers[j].CPUs; {
		case part == wholePod:
			slicesKept = slicesKept.Union(cpus.Intersect(held.CPUs))
		case j != int(part):
			alsoHeld = alsoHeld.Union(cpus.Intersect(held.CPUs))
		}
	}
	for held.CPUs.Len() > count {
		if !s.search.Charge(len(pod.Containers)*(2+len(held.CPUs)/4) + policy.takeCost(held.CPUs, count)) {
			return outOfTime(pod)
		}
		latest := held.CPUs.Minus(slicesKept)
		grown := len(held.Growth) > 0
		if grown {
			last := len(held.Growth) - 1
			latest = latest.Intersect(held.Growth[last])
			held.Growth = slices.Clip(held.Growth[:last])
		}
		staying := latest.Len() - (held.CPUs.Len() - count)
		if grown {
			staying = max(staying, 0)
		}
		pick := cpuPick{from: latest, held: alsoHeld}
		pick.weights = policy.weightsToKeep(pod, part, count, held.CPUs.Minus(latest))
		kept, err := policy.takeHeldFirst(pick, staying)
		if err != nil {
			return refuseShrink(pod, part, count, err)
		}
		if grown && !kept.IsEmpty() {
			held.Growth = append(held.Growth, kept)
		}
		held.CPUs = held.CPUs.Minus(latest).Union(kept)
	}
	return nil
}

func refuseShrink(pod *ledger.Pod, part part, count int, cause error) *ledger.Refusal {
	refusal := &ledger.Refusal{
		Reason:    ledger.UnexpectedAdmissionError,
		Pod:       pod.String(),
		Detail:    "its containers' own CPUs are more than that",
		Shortfall: ledger.Shortfall{Resource: v1.ResourceCPU, Requested: int64(count)},
	}
	if errors.Is(cause, cpuchoice.ErrWholeCores) {
		refusal.Reason = ledger.SMTAlignmentError
		refusal.Detail = fmt.Sprintf("full-pcpus-only is set, and %d is no whole number of its cores", count)
	}
	if part != wholePod {
		refusal.Container = pod.Containers[part].Name
	}
	return refusal
}

// noteLeaving has the pod hold on to what each container that may be running has lost.
func noteLeaving(pod, old *ledger.Pod) {
	for i := range old.Containers {
		was := &old.Containers[i]
		c := &pod.Containers[i]
		c.Leaving = ledger.Leaving{}
		if !old.MayRun(c.Name) {
			continue
		}
		ranOn := was.CPUs
		stays := c.CPUs
		if was.CPUs.IsEmpty() && pod.PodLevel != nil {
			ranOn = old.Pool(i)
			stays = stays.Union(pod.PodLevel.CPUs)
		}
		c.Leaving.CPUs = ranOn.Union(was.Leaving.CPUs).Minus(stays)

		if whole := pod.PodLevel; whole != nil && !whole.Mems.IsEmpty() {
			c.Leaving.Memory = old.PodLevel.Demand.Memory.Plus(was.Leaving.Memory).Minus(whole.Demand.Memory)
		} else if !c.Mems.IsEmpty() {
			c.Leaving.Memory = was.Demand.Memory.Plus(was.Leaving.Memory).Minus(c.Demand.Memory)
		}
	}
}
