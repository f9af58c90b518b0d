package scheduler

import (
	"cmp"
	"context"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// A score is the sum of these. A node without a usable view gets none, nor does one that lacks the pod's class.
const (
	pointsForView    = 10
	pointsForNUMA    = 40
	pointsForPCIe    = 10
	pointsForPacking = 40
)

// A lastScore is one node's, together with the number of its cycle. The zero value is ready.
type lastScore struct{ both atomic.Int64 }

const scoreRange = fwk.MaxScore + 1

func (l *lastScore) set(c *cycle, score int64) { l.both.Store(c.number*scoreRange + score) }

func (l *lastScore) get(c *cycle) (score int64, found bool) {
	both := l.both.Load()
	return both % scoreRange, both/scoreRange == c.number
}

func (*plugin) PreScore(_ context.Context, state fwk.CycleState, _ *v1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	if c, err := readCycle(state); err != nil || !c.isJudged {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

func (p *plugin) Score(ctx context.Context, state fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	c, err := readCycle(state)
	if err != nil {
		return 0, fwk.AsStatus(err)
	}
	n := p.nodeIn(c, info)
	if score, found := n.filtered.get(c); found {
		return score, nil
	}
	return p.outcomeOn(ctx, c, n, n.report.Load(), info).score, nil
}

func (*plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }

// merits say how good a place is.
type merits struct {
	lacksClass bool
	// isNowhere is set if the pod has nothing on any NUMA node.
	isNowhere bool
	// isSecondChoice is as in an allocation.
	isSecondChoice bool
	isMisaligned   bool
	// isCrowded is set if shared-local containers on the pod's NUMA nodes would have fewer CPUs than they request.
	isCrowded bool
	// isApart is set if its devices of several kinds are in different PCIe roots.
	isApart bool
	// mostLeft is the free share of the resource of which the pod's NUMA nodes have most left, once the pod is there.
	// So a pod scores low where it leaves devices without the CPUs or the memory to use them.
	mostLeft float64
}

func (m merits) score() int64 {
	switch {
	case m.lacksClass:
		return 0
	case m.isNowhere:
		return pointsForView
	}
	score := pointsForView + int64(pointsForPacking*(1-m.mostLeft))
	if !m.isMisaligned && m.isCrowded {
		score += pointsForNUMA / 2
	} else if !m.isMisaligned {
		score += pointsForNUMA
	}
	if !m.isApart {
		score += pointsForPCIe
	}
	return score
}

// compare ranks the allocations on one node, the better first. No amount of packing makes up for a fault.
func (m merits) compare(other merits) int {
	faults := func(m merits) []bool { return []bool{m.isSecondChoice, m.isMisaligned, m.isCrowded, m.isApart} }
	others := faults(other)
	for i, isFault := range faults(m) {
		if isFault && !others[i] {
			return 1
		} else if !isFault && others[i] {
			return -1
		}
	}
	return cmp.Compare(m.mostLeft, other.mostLeft)
}

// meritsOf takes the allocation of the pod's claims, which may be nil.
func meritsOf(view *planner.View, verdict planner.Verdict, claimed *allocation) merits {
	planned := verdict.Grant.Pod()
	own := topology.SetOf(verdict.Nodes)
	m := meritsOfClaims(claimed, own)
	m.lacksClass = planned.NamedClass != "" && planned.NamedClass != planned.ClassName()
	if m.isNowhere {
		return m
	}
	if own.Len() > 1 || planned.HasDevices() {
		for _, alignment := range verdict.Grant.Alignments() {
			m.isMisaligned = m.isMisaligned || alignment.NUMA == planner.NUMAMisaligned
			m.isApart = m.isApart || alignment.PCIe == planner.PCIeApart && planned.HasDevices()
		}
	}
	after, err := view.WithGrant(verdict.Grant)
	if err != nil {
		return m // a verdict always fits its own view
	}
	nodes := own
	if claimed != nil {
		nodes = nodes.Union(claimed.nodes)
	}
	m.isCrowded = placement.LeavesLocalRequestsShort(after.Snapshot(), nodes)
	m.mostLeft = max(m.mostLeft, placement.MostLeft(after.Snapshot(), nodes))
	return m
}

// meritsOfClaims takes the NUMA nodes of all else that the pod has.
func meritsOfClaims(claimed *allocation, own topology.Set) merits {
	if claimed == nil {
		return merits{isNowhere: own.IsEmpty()}
	}
	return merits{
		isNowhere:      own.IsEmpty() && claimed.nodes.IsEmpty(),
		isSecondChoice: claimed.isSecondChoice,
		isMisaligned:   claimed.nodes.Union(own).Len() > max(own.Len(), 1),
		isApart:        claimed.isApart,
		mostLeft:       claimed.mostLeft,
	}
}
