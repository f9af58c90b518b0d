package placement

// A part is aligned with the devices that it already has: those that it holds, and the outside ones.

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// An anchor is a part's devices of one name. The chosen nodes must be local to them all.
type anchor struct {
	name string
	need topology.Need
}

// anchor gives a request the devices of its containers. A preferred device counts only in a plan with wishes.
// Under best-effort it is then an anchor like any other, since that policy refuses no pod for an anchor.
func (s *spec) anchor(r *request, containers ...ledger.Container) {
	for i := range containers {
		c := &containers[i]
		for _, device := range c.Outside {
			switch {
			case !device.Preferred || s.wishes && s.Alignment.Policy == topology.PolicyBestEffort:
				s.addAnchor(r, device.Name, device.Nodes)
			case s.wishes:
				s.countDevice(&r.wishedNear, device.Nodes)
			}
		}
		for _, grant := range c.Devices {
			for _, device := range grant.Devices {
				// A device that was imported from a kubelet's files has only the nodes that its plugin named.
				s.addAnchor(r, string(grant.Resource), s.layout.LocalTo(device.Nodes, device.PCI))
			}
		}
	}
}

func (m *managers) addAnchor(r *request, name string, nodes topology.Set) {
	if !nodes.Intersects(m.layout.Nodes()) {
		return
	}
	at := slices.IndexFunc(r.near, func(a anchor) bool { return a.name == name })
	if at < 0 {
		at = len(r.near)
		r.near = append(r.near, anchor{name: name})
	}
	m.countDevice(&r.near[at].need, nodes)
}

// countDevice adds a device to a need that any of its nodes meets. It leaves out the nodes that the machine lacks.
func (m *managers) countDevice(need *topology.Need, nodes topology.Set) {
	nodes = nodes.Intersect(m.layout.Nodes())
	if nodes.IsEmpty() {
		return
	}
	if need.PerNode == nil {
		need.PerNode = make([]int64, m.layout.Nodes().Max()+1)
	}
	need.Amount++
	if nodes.Len() == 1 {
		need.PerNode[nodes.Max()]++
	} else {
		need.Spanning = append(need.Spanning, topology.Span{Nodes: nodes, Amount: 1})
	}
}

// located returns a request in which outside devices have all that the machine knows of their paths and nodes.
func (p *Planner) located(request *ledger.Pod) *ledger.Pod {
	isIncomplete := func(d ledger.OutsideDevice) bool { return d.PCI != "" || d.Nodes.Within(p.layout.NodesWithoutCPUs()) }
	if !request.HasOutside(isIncomplete) {
		return request
	}
	return request.WithOutside(func(device *ledger.OutsideDevice) { device.Locate(p.layout) })
}

// requiringClaims returns a request that is refused if its policy cannot align it with the devices of its claims.
// A device that a container is not sure to have stays a preference.
func requiringClaims(request *ledger.Pod) *ledger.Pod {
	if !request.HasOutside(func(device ledger.OutsideDevice) bool { return device.Preferred }) {
		return request
	}
	return request.WithOutside(func(device *ledger.OutsideDevice) { device.Preferred = device.Uncertain })
}
