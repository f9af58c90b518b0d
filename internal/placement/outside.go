package placement

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// An anchor is the outside devices of one name. The chosen nodes must be local to them all.
type anchor struct {
	name string
	need topology.Need
}

// anchorsOf leaves out the nodes that the machine lacks.
func (p *Planner) anchorsOf(containers ...state.Container) (anchors []anchor) {
	for _, c := range containers {
		for _, device := range c.Outside {
			nodes := device.Nodes.Intersect(p.layout.Nodes())
			if nodes.IsEmpty() {
				continue
			}
			at := slices.IndexFunc(anchors, func(a anchor) bool { return a.name == device.Name })
			if at < 0 {
				at, anchors = len(anchors), append(anchors, anchor{device.Name, topology.Need{PerNode: make([]int64, p.layout.Nodes().Max()+1)}})
			}
			need := &anchors[at].need
			if need.Amount++; nodes.Len() == 1 {
				need.PerNode[nodes.Max()]++
			} else {
				need.Spanning = append(need.Spanning, topology.Span{Nodes: nodes, Amount: 1})
			}
		}
	}
	return anchors
}

func (q *question) addAnchors(anchors []anchor) {
	for _, a := range anchors {
		q.add(v1.ResourceName(a.name), a.need, a.need)
	}
}

// describeAnchors returns the end of a refusal's detail.
func describeAnchors(anchors []anchor) string {
	var parts []string
	for _, a := range anchors {
		var nodes topology.Set
		for id := range a.need.PerNode {
			if a.need.On(id) > 0 {
				bitset.Add(&nodes, id)
			}
		}
		parts = append(parts, fmt.Sprintf("%s on node %v", a.name, nodes))
	}
	if parts == nil {
		return ""
	}
	return " (it must be near " + strings.Join(parts, " and ") + ")"
}
