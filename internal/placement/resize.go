package placement

import (
	"fmt"
	"slices"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// Resize returns a copy of an admitted pod with the request's CPUs and memory, or a *state.Refusal.
// It moves nothing: each container keeps its CPUs as far as it still asks for that many, and its nodes.
func (p *Planner) Resize(s *state.Snapshot, old, request *state.Pod) (*state.Pod, error) {
	if fault := notResizable(old, request); fault != "" {
		return nil, &state.Refusal{Reason: state.Infeasible, Pod: old.String(), Detail: fault}
	}
	if s.Incomplete() {
		return nil, awaitsAdoption(old)
	}
	pod, refusal := p.resize(s, s.Usage().Without(old), old, request)
	if refusal == nil {
		return pod, nil
	}
	settled := old.Stripped(func(a *state.Assignment) { a.Leaving = state.Leaving{} })
	if _, alone := p.resize(s, state.Usage{}, settled, request); alone != nil {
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

func notResizable(old, request *state.Pod) string {
	if (old.PodLevel == nil) != (request.PodLevel == nil) || !slices.EqualFunc(old.Containers, request.Containers, func(a, b state.Container) bool {
		return a.Name == b.Name && a.Kind == b.Kind
	}) {
		return "a resize cannot add, remove or reorder containers or pod-level resources"
	}
	was := demandsOf(old)
	for i, now := range demandsOf(request) {
		if !slices.Equal(was[i].Devices, now.Devices) {
			return "a resize cannot change devices"
		}
		if (len(was[i].Memory) == 0) != (len(now.Memory) == 0) {
			return "a resize cannot change whether the pod or a container is Guaranteed"
		}
	}
	return ""
}

// demandsOf is in the order of Pod.Assignments.
func demandsOf(pod *state.Pod) (all []*state.Demand) {
	if pod.PodLevel != nil {
		all = append(all, &pod.PodLevel.Demand)
	}
	for i := range pod.Containers {
		all = append(all, &pod.Containers[i].Demand)
	}
	return all
}

// wholePod is the index that stands for a pod's own allocation.
const wholePod = -1

// partOf returns a container's demand and assignment, or the pod's own.
func partOf(pod *state.Pod, i int) (*state.Demand, *state.Assignment) {
	if i == wholePod {
		return &pod.PodLevel.Demand, &pod.PodLevel.Assignment
	}
	return &pod.Containers[i].Demand, &pod.Containers[i].Assignment
}

// A resizing first shrinks all that is to shrink, then grows the rest. Its attempt's pod is the result so far.
type resizing struct {
	*attempt
	old, request *state.Pod
	others       state.Usage
	counts       map[int]int // how many CPUs each part is to have
}

func (p *Planner) resize(s *state.Snapshot, others state.Usage, old, request *state.Pod) (*state.Pod, *state.Refusal) {
	others.Devices = nil // devices stay as they are
	r := &resizing{attempt: p.newAttempt(s, others, request, p.alignment.Policy), old: old, request: request, others: others}
	r.pod = old.Clone()
	r.countCPUs(p.newAttempt(s, others, old, p.alignment.Policy))
	if refusal := r.emptyPodPool(); refusal != nil {
		return nil, refusal
	}

	parts := slices.Collect(old.InitsLast())
	if old.PodLevel != nil {
		parts = append(parts, wholePod)
	}
	for _, i := range parts {
		if refusal := r.shrink(i); refusal != nil {
			return nil, refusal
		}
	}
	// What is aligned as one grows as one, the pod's own allocation first.
	units := slices.Collect(slices.Chunk(parts, 1))
	if p.alignment.Scope == topology.ScopePod || old.PodLevel != nil && !old.PodLevel.Nodes.IsEmpty() {
		if units = [][]int{parts}; old.PodLevel != nil {
			units[0] = slices.Concat([]int{wholePod}, parts[:len(parts)-1])
		}
	}
	for _, unit := range units {
		if refusal := r.grow(unit); refusal != nil {
			return nil, refusal
		}
	}
	r.noteLeaving(r.pod)
	return r.pod, nil
}

// countCPUs leaves a part as it is, pinned or not, unless its CPUs are what changes.
func (r *resizing) countCPUs(before *attempt) {
	r.counts = map[int]int{}
	count := func(i, was, now int) {
		asked, held := partOf(r.old, i)
		if asks, _ := partOf(r.request, i); was == now && asked.CPUs == asks.CPUs {
			now = held.CPUs.Len()
		}
		r.counts[i] = now
	}
	if r.old.PodLevel != nil {
		count(wholePod, before.whole.CPUs, r.whole.CPUs)
	}
	for i := range r.old.Containers {
		count(i, before.demands[i].CPUs, r.demands[i].CPUs)
	}
}

// shrink gives up the latest additions first.
func (r *resizing) shrink(i int) *state.Refusal {
	demand, held := partOf(r.pod, i)
	asks, _ := partOf(r.request, i)
	demand.Memory = demand.Memory.Minus(demand.Memory.Minus(asks.Memory))

	// A pod's own allocation must keep its containers' slices. A container's had best keep what an init
	// container takes turns on, which the pod holds anyway.
	var needed, shared topology.Set
	for j, c := range r.pod.Containers {
		if i == wholePod {
			needed = needed.Union(c.CPUs.Intersect(held.CPUs))
		} else if j != i {
			shared = shared.Union(c.CPUs)
		}
	}
	for held.CPUs.Len() > r.counts[i] {
		latest, earlier := held.CPUs.Minus(needed), []topology.Set(nil)
		if n := len(held.Growth); n > 0 {
			latest, earlier = latest.Intersect(held.Growth[n-1]), held.Growth[:n-1:n-1]
		}
		var kept topology.Set
		if keep := latest.Len() - (held.CPUs.Len() - r.counts[i]); keep > 0 || r.counts[i] > 0 && len(held.Growth) == 0 {
			var err error
			if kept, err = r.keepCPUs(latest, shared, keep); err != nil {
				return r.cpuShortage(&seat{name: r.nameOf(i), demand: state.Demand{CPUs: r.counts[i]}, room: room{cpus: held.CPUs}}, err)
			}
			if len(held.Growth) > 0 {
				earlier = append(earlier, kept)
			}
		} else if r.counts[i] == 0 {
			latest, earlier = held.CPUs, nil
		}
		held.CPUs, held.Growth = held.CPUs.Minus(latest).Union(kept), earlier
	}
	return nil
}

func (r *resizing) keepCPUs(from, first topology.Set, count int) (topology.Set, error) {
	switch {
	case count < 0:
		return nil, fmt.Errorf("%w beside its containers' own", cpumanager.ErrShortage)
	case count == 0:
		return nil, nil
	}
	return r.cpu.Reuse(from.Intersect(first), from.Minus(first), count)
}

func (r *resizing) nameOf(i int) string {
	if i == wholePod {
		return ""
	}
	return r.pod.Containers[i].Name
}

// noteLeaving has the pod hold on to what each container that may be running has lost.
func (r *resizing) noteLeaving(pod *state.Pod) {
	for i, was := range r.old.Containers {
		c := &pod.Containers[i]
		if c.Leaving = (state.Leaving{}); !r.old.MayRun(c.Name) {
			continue
		}
		cpus, stays := was.CPUs, c.CPUs
		if cpus.IsEmpty() {
			cpus = r.old.Pool(i)
		}
		if was.CPUs.IsEmpty() && pod.PodLevel != nil {
			stays = stays.Union(pod.PodLevel.CPUs)
		}
		c.Leaving.CPUs = cpus.Union(was.Leaving.CPUs).Minus(stays)

		if whole := pod.PodLevel; whole != nil && !whole.Mems.IsEmpty() {
			c.Leaving.Memory = r.old.PodLevel.Demand.Memory.Plus(was.Leaving.Memory).Minus(whole.Demand.Memory)
		} else if !c.Mems.IsEmpty() {
			c.Leaving.Memory = was.Demand.Memory.Plus(was.Leaving.Memory).Minus(c.Demand.Memory)
		}
	}
}
