package cpumanager

import "github.com/berth/berth/topology"

// fewestCaches narrows the free CPUs to as few L3 groups as hold count, within one node or socket
// if that takes no more groups. Among such groups it takes those with most of the request in whole cores.
func (h *hardware) fewestCaches(free topology.Set, count int) topology.Set {
	_, least := cover(h.caches, free, count)
	whole, _ := h.idleCores(free, 1)
	wanted := count - count%h.maxThreads
	var small, large []topology.Set
	cells := h.rank(nil, free)
	for i, c := range cells {
		small = append(small, h.small[c.small].cpus)
		if i == 0 || c.large != cells[i-1].large {
			large = append(large, h.large[c.large].cpus)
		}
	}
	var best topology.Set
	most := -1
	for _, areas := range [...][]topology.Set{small, large, {free}} {
		for _, area := range areas {
			cpus, groups := cover(h.caches, free.Intersect(area), count)
			if groups != least {
				continue
			}
			if cpus.Intersect(whole).Len() < wanted {
				cpus = h.wholestCaches(free.Intersect(area), whole, groups, count)
			}
			if inCores := min(cpus.Intersect(whole).Len(), wanted); inCores > most {
				best = cpus
				most = inCores
			}
			if most == wanted {
				break
			}
		}
		if best != nil {
			break
		}
	}
	return best
}

// wholestCaches returns the free CPUs of so many L3 groups, which must be the fewest that hold count. They have as
// much of the request in whole cores as any, and among such groups they fit most tightly.
func (h *hardware) wholestCaches(free, whole topology.Set, groups, count int) topology.Set {
	sorted := portions(h.caches, free)
	whole = whole.Intersect(free)
	spare := -count
	for _, p := range sorted[:groups] {
		spare += p.size
	}
	// best[n][less] is the best choice of n groups that have so many free CPUs less than the n largest.
	type choice struct {
		cpus    topology.Set
		inCores int
	}
	best := make([]map[int]choice, groups+1)
	for n := range best {
		best[n] = map[int]choice{}
	}
	best[0][0] = choice{}
	for i, p := range sorted {
		inCores := p.unit.countIn(whole)
		for n := min(i, groups-1); n >= 0; n-- {
			for less, before := range best[n] {
				less += sorted[n].size - p.size
				if rival, ok := best[n+1][less]; less <= spare && (!ok || before.inCores+inCores > rival.inCores) {
					best[n+1][less] = choice{before.cpus.Union(p.unit.cpus), before.inCores + inCores}
				}
			}
		}
	}
	chosen := best[groups][0]
	for less := range spare + 1 {
		if c, ok := best[groups][less]; ok && c.inCores >= min(chosen.inCores, count-count%h.maxThreads) {
			chosen = c
		}
	}
	return free.Intersect(chosen.cpus)
}
