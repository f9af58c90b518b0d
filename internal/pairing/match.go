package pairing

// Two resources are matched one to one, the pairs with the longest common PCI paths first. On a tree that is
// the best matching: a pair that is made low down takes from each bridge above it what any pair there would.

import (
	"strings"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A side is one resource of a matching. Matching uses it up.
type side struct {
	inventory *ledger.Inventory
	// open are the devices among which it may choose, and choices is how many of them it may still take.
	open    topology.Set
	choices int
	// groups have the devices that it has anyway first.
	groups []group

	// chosen are the ids that it has taken of the open ones, and matched the bridges of all its matched devices.
	chosen  []string
	matched []topology.PCIPath
}

// A group is a side's unmatched devices behind one bridge: some that it has anyway, or some that may be open.
type group struct {
	bridge    topology.PCIPath
	kept      int
	positions []int
}

func (s *side) keep(bridge topology.PCIPath) {
	if last := len(s.groups) - 1; last >= 0 && s.groups[last].bridge == bridge {
		s.groups[last].kept++
	} else if bridge != "" {
		s.groups = append(s.groups, group{bridge: bridge, kept: 1})
	}
}

// has reports whether the side can match one more device of the group.
func (s *side) has(g *group) bool {
	if g.kept > 0 || s.choices == 0 {
		return g.kept > 0
	}
	for len(g.positions) > 0 && !s.open.Has(g.positions[0]) {
		g.positions = g.positions[1:]
	}
	return len(g.positions) > 0
}

func (s *side) take(g *group) {
	s.matched = append(s.matched, g.bridge)
	if g.kept > 0 {
		g.kept--
		return
	}
	s.chosen = append(s.chosen, s.inventory.Devices[g.positions[0]].ID)
	s.choices--
	g.positions = g.positions[1:]
}

// match returns the sum of the pairs' common steps.
func (p *run) match(a, b *side) (closeness int) {
	if !p.spend(2 * len(a.groups) * len(b.groups)) {
		return 0
	}
	common := make([]int, 0, len(a.groups)*len(b.groups))
	longest := 0
	for _, ours := range a.groups {
		for _, theirs := range b.groups {
			steps := commonSteps(ours.bridge, theirs.bridge)
			common = append(common, steps)
			longest = max(longest, steps)
		}
	}
	for steps := longest; steps > 0; steps-- {
		for at := range common {
			if common[at] != steps {
				continue
			}
			ours := &a.groups[at/len(b.groups)]
			theirs := &b.groups[at%len(b.groups)]
			for a.has(ours) && b.has(theirs) {
				a.take(ours)
				b.take(theirs)
				closeness += steps
			}
		}
	}
	return closeness
}

// matchSurplus has a side with more devices than its partner go round the partner's again.
func (p *run) matchSurplus(s, other *side) {
	for s.choices > 0 {
		again := &side{}
		for _, bridge := range other.matched {
			again.keep(bridge)
		}
		if p.match(s, again) == 0 {
			return
		}
	}
}

// commonSteps returns how many steps two paths have in common.
func commonSteps(p, q topology.PCIPath) (steps int) {
	for p != "" && q != "" {
		ours, restOfP, _ := strings.Cut(string(p), "/")
		theirs, restOfQ, _ := strings.Cut(string(q), "/")
		if ours != theirs {
			break
		}
		steps++
		p = topology.PCIPath(restOfP)
		q = topology.PCIPath(restOfQ)
	}
	return steps
}
