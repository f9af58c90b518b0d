package scheduler

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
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

// A lastScore is one node's, in one cycle. The zero value is ready.
type lastScore struct {
	mu    sync.Mutex
	cycle uint64
	score int64
}

func (l *lastScore) set(c *cycle, score int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cycle = c.number
	l.score = score
}

func (l *lastScore) get(c *cycle) (score int64, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.score, l.cycle == c.number
}

func (*plugin) PreScore(_ context.Context, state fwk.CycleState, _ *v1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	if c, err := readCycle(state); err != nil || !c.isJudged {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

func (p *plugin) Score(_ context.Context, state fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	c, err := readCycle(state)
	if err != nil {
		return 0, fwk.AsStatus(err)
	}
	n := p.node(info.Node().Name)
	if score, found := n.filtered.get(c); found {
		return score, nil
	}
	return p.outcomeOn(c, n, n.report.Load(), info).score, nil
}

func (*plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }

func scoreOf(s *ledger.Snapshot, verdict planner.Verdict) int64 {
	planned := verdict.Grant.Pod()
	if planned.NamedClass != "" && planned.NamedClass != planned.ClassName() {
		return 0
	}
	if verdict.Nodes.IsEmpty() {
		return pointsForView
	}
	var numa, pcie int64 = pointsForNUMA, pointsForPCIe
	if verdict.Nodes.Size() > 1 || planned.HasDevices() {
		for _, alignment := range verdict.Grant.Alignments() {
			if alignment.NUMA == planner.NUMAMisaligned {
				numa = 0
			}
			if alignment.PCIe == planner.PCIeApart {
				pcie = 0
			}
		}
	}
	return pointsForView + numa + pcie + int64(pointsForPacking*fullness(s, planned, topology.SetOf(verdict.Nodes)))
}

// fullness is the share in use of the resource of which the NUMA nodes have most left, once the pod is there.
// So a pod scores low where it leaves devices without the CPUs or the memory to use them.
func fullness(s *ledger.Snapshot, planned *ledger.Pod, nodes topology.Set) float64 {
	allocatable := s.Allocatable()
	usage, err := s.Usage().With(planned)
	if err != nil {
		return 0 // the node has the pod already
	}
	var mostLeft float64
	add := func(free, all int64) {
		if all > 0 {
			mostLeft = max(mostLeft, float64(free)/float64(all))
		}
	}
	if allocatable.StaticCPUs {
		cpus := allocatable.Layout.CPUsOn(nodes).Intersect(allocatable.CPUs)
		add(int64(cpus.Minus(usage.CPUs).Len()), int64(cpus.Len()))
	}
	if all := allocatable.Memory.PerNode(v1.ResourceMemory); all != nil {
		free := usage.Memory.Free(v1.ResourceMemory, all)
		add(topology.Need{PerNode: free}.Supply(nodes), topology.Need{PerNode: all}.Supply(nodes))
	}
	for _, pool := range usage.Devices {
		var free, all int
		for _, devices := range pool.Groups {
			if devices.Nodes.Intersects(nodes) {
				free += bitset.CountRange(pool.Free(), devices.From, devices.To)
				all += bitset.CountRange(pool.Healthy, devices.From, devices.To)
			}
		}
		add(int64(free), int64(all))
	}
	return 1 - mostLeft
}
