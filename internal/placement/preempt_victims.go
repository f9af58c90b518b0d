package placement

// With few pods to choose from, every set of victims is tried, from the cheapest on. With many, pods are
// removed in some order until there is room, and then each is given back that can be.

import (
	"cmp"
	"slices"
	"sort"

	"github.com/berth/berth/internal/ledger"
)

const (
	// exactCandidates is the most for which every set of victims is considered.
	exactCandidates = 12
	// victimBudget is how many trials the search for victims makes before it settles for what it has.
	victimBudget = 400
	// stepBudget ends even the exact search, for a pod of which each plan is hard work. It is that of 20 such plans.
	stepBudget = 20 * settleSteps
)

// searchAll tries the sets of victims from the cheapest on. A set costs more than any part of it, so
// the first that makes room has no needless victim.
func (x *Preemption) searchAll(candidates []*ledger.Pod, most int) (found []Eviction, complete bool) {
	if x.monotonic() && !x.hasRoom(x.without(candidates)) {
		return nil, true
	}
	type subset struct {
		Eviction
		members uint
	}
	subsets := make([]subset, 0, 1<<len(candidates))
	for members := uint(1); members < 1<<len(candidates); members++ {
		var victims []*ledger.Pod
		for i, pod := range candidates {
			if members&(1<<i) != 0 {
				victims = append(victims, pod)
			}
		}
		subsets = append(subsets, subset{x.price(victims), members})
	}
	slices.SortFunc(subsets, func(a, b subset) int { return a.Compare(b.Eviction) })
	var sufficient []uint
	for _, s := range subsets {
		if x.steps > stepBudget {
			return found, false
		}
		hasSufficientPart := slices.ContainsFunc(sufficient, func(part uint) bool { return part&^s.members == 0 })
		if hasSufficientPart || !x.hasRoom(x.without(s.Victims)) || !x.makesRoom(&s.Eviction) {
			continue
		}
		found = append(found, s.Eviction)
		sufficient = append(sufficient, s.members)
		if len(found) == most {
			break
		}
	}
	return found, true
}

// searchByNode looks at the machine as a whole, then at each NUMA node's own pods while the budget lasts.
func (x *Preemption) searchByNode(candidates []*ledger.Pod) []Eviction {
	found := x.searchAmong(candidates)
	if len(found) == 0 {
		return nil
	}
	onNode := make([][]*ledger.Pod, x.spec.layout.Nodes().Max()+1)
	for _, pod := range candidates {
		for id := range x.view.planner.NodesOf(pod).Intersect(x.spec.layout.Nodes()).All() {
			onNode[id] = append(onNode[id], pod)
		}
	}
	for _, pods := range onNode {
		if !x.exhausted() && len(pods) > 0 && len(pods) < len(candidates) {
			found = append(found, x.searchAmong(pods)...)
		}
	}
	return found
}

func (x *Preemption) exhausted() bool { return x.trials >= victimBudget || x.steps > stepBudget }

// searchAmong takes the least important pods first, which shows how high the priorities must go. Then
// it tries the largest of the pods up to there, which may be fewer.
func (x *Preemption) searchAmong(pods []*ledger.Pod) []Eviction {
	leastImportant := func(a, b *ledger.Pod) int { return cmp.Or(cmp.Compare(a.Priority, b.Priority), byOrder(b, a)) }
	first, ok := x.evictInOrder(x.violatorsLast(slices.SortedFunc(slices.Values(pods), leastImportant)))
	if !ok {
		return nil
	}
	if len(first.Victims) == 1 || x.exhausted() {
		return []Eviction{first}
	}
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *ledger.Pod) bool { return pod.Priority > first.top })
	sizes := x.sizes(pods)
	slices.SortFunc(pods, func(a, b *ledger.Pod) int { return cmp.Or(cmp.Compare(sizes[b], sizes[a]), byOrder(b, a)) })
	if second, ok := x.evictInOrder(x.violatorsLast(pods)); ok {
		return []Eviction{first, second}
	}
	return []Eviction{first}
}

// sizes rates each pod by how much of the request its holdings would cover, summed over the resources.
func (x *Preemption) sizes(pods []*ledger.Pod) map[*ledger.Pod]float64 {
	sizes := make(map[*ledger.Pod]float64, len(pods))
	for _, pod := range pods {
		cover := func(held, wanted int64) { sizes[pod] += float64(min(held, wanted)) / float64(max(wanted, 1)) }
		cover(int64(pod.CPUs().Len()), int64(x.demand.CPUs))
		for _, block := range pod.Memory() {
			for _, held := range block.Amounts {
				cover(held.Quantity, x.demand.Memory.Of(held.Resource))
			}
		}
		for _, wanted := range x.demand.Devices {
			cover(int64(len(pod.Devices(wanted.Resource))), wanted.Quantity)
		}
	}
	return sizes
}

// violatorsLast lets the pods use up their budgets in order, and moves those that come too late to the end.
func (x *Preemption) violatorsLast(pods []*ledger.Pod) (allowed []*ledger.Pod) {
	var violators []*ledger.Pod
	evicted := make([]int, len(x.budgets))
	for _, pod := range pods {
		if slices.ContainsFunc(x.covering[pod.UID], func(i int) bool { return evicted[i] >= x.budgets[i].Allowed }) {
			violators = append(violators, pod)
			continue
		}
		for _, i := range x.covering[pod.UID] {
			evicted[i]++
		}
		allowed = append(allowed, pod)
	}
	return append(allowed, violators...)
}

// evictInOrder removes pods from the front until there is room, then gives back each that it can.
func (x *Preemption) evictInOrder(pods []*ledger.Pod) (e Eviction, ok bool) {
	after := make([]ledger.Usage, len(pods))
	usage := x.without(nil)
	for i, pod := range pods {
		usage = usage.Without(pod)
		after[i] = usage
	}
	if !x.hasRoom(usage) {
		return Eviction{}, false
	}
	last := sort.Search(len(pods)-1, func(i int) bool { return x.hasRoom(after[i]) })
	victims := slices.Clone(pods[:last+1])
	usage = after[last]
	for again := true; again; {
		before := len(victims)
		victims, usage = x.giveBack(victims, usage)
		again = len(victims) < before && !x.monotonic()
	}
	e = x.price(victims)
	return e, x.makesRoom(&e)
}

// giveBack spares each victim that it can, from the last. After each success it tries twice as many at once.
func (x *Preemption) giveBack(victims []*ledger.Pod, usage ledger.Usage) ([]*ledger.Pod, ledger.Usage) {
	for end, stride := len(victims), 1; end > 0; {
		from := max(end-stride, 0)
		with := usage
		for _, pod := range victims[from:end] {
			with, _ = with.With(pod) // they were all there together
		}
		switch {
		case x.hasRoom(with):
			victims = slices.Delete(victims, from, end)
			usage = with
			end = from
			stride *= 2
		case end-from > 1:
			stride = 1
		default:
			end--
		}
	}
	return victims, usage
}

// monotonic reports whether more room is sure never to hurt. It can hurt a pod of several containers,
// where a neighbour's set of memory nodes suited them.
func (x *Preemption) monotonic() bool { return len(x.spec.containers) == 1 }
