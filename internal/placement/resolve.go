package placement

// Resolving is the one place that reads the policies. It says for each part of a pod how much of its demand
// the node acts on, which CPUs and NUMA nodes it may use, and what it must keep or be near.
// A new rule on what a pod may have belongs here, as a narrower spec. A repair judges what pods already
// hold by the same allowedCPUs.

import (
	"cmp"
	"slices"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// resolve needs the usage only for the resources that plugins offer.
func (p *Planner) resolve(g goal, usage ledger.Usage) *spec {
	pod := g.pod
	s := &spec{
		managers:   p.managersFor(pod),
		goal:       g,
		alignment:  p.alignmentFor(pod),
		nodes:      p.layout.Nodes(),
		containers: make([]request, len(pod.Containers)),
		keeps:      g.purpose != admission && !pod.HoldsNothing(),
	}
	s.cpuKind = pod.Policy().CPUKind
	s.splitsMemory = pod.Policy().Memory == class.Split
	s.mustPair = pod.Policy().DevicePairing == class.Required
	if !pod.Within.IsEmpty() {
		s.nodes = s.nodes.Intersect(pod.Within)
	}
	if s.keeps {
		s.keptCPUs = pod.CPUs()
	}
	s.cpus = p.cpu.On(pod.Within, p.givableCPUs(pod)).Union(s.keptCPUs.Intersect(p.withheld))
	if pod.PodLevel != nil {
		s.whole = p.requestOf(g, wholePod, s.cpus, usage)
	}
	var peak ledger.Peak
	for i := range s.containers {
		s.containers[i] = p.requestOf(g, i, s.cpus, usage)
		peak.Add(s.containers[i].kind, s.containers[i].demand)
	}
	s.peak = peak.Demand()
	s.asOne = s.alignment.Scope == topology.ScopePod || !s.whole.demand.IsZero()
	if s.keeps {
		s.barKeptCPUs()
	}
	if g.hint != nil {
		s.narrowToHint()
	}
	if p.config.StockKubelet && g.purpose == admission {
		s.asKubelet = true
		s.checksIdleCores = p.config.CPU.Options.FullPCPUsOnly
	}
	return s
}

// narrowToHint allows only the hinted places, and only if the policy would like them however full the node is.
func (s *spec) narrowToHint() {
	if s.alignment.Policy == topology.PolicyBestEffort {
		s.alignment.Policy = topology.PolicyRestricted
	}
	var onlyAsLastResort topology.Set
	if s.cpuKind != topology.IsolatedCPU {
		onlyAsLastResort = s.layout.CPUsOf(topology.IsolatedCPU)
	}
	for _, part := range partsOf(s.pod) {
		r := s.request(part)
		r.hinted = s.hint.placeOf(r.name)
		r.cpus = r.cpus.Minus(onlyAsLastResort)
	}
}

// alignmentFor has its defaults filled in.
func (p *Planner) alignmentFor(pod *ledger.Pod) topology.Alignment {
	alignment := p.config.Alignment
	alignment.Policy = cmp.Or(pod.Policy().TopologyPolicy, alignment.Policy, topology.PolicyNone)
	alignment.Scope = cmp.Or(pod.Policy().TopologyScope, alignment.Scope)
	if alignment.Policy == topology.PolicyNone {
		return topology.Alignment{Policy: topology.PolicyNone} // as in the kubelet, the rest has no effect
	}
	return alignment
}

// managersFor has the pod's CPU options.
func (p *Planner) managersFor(pod *ledger.Pod) *managers {
	options := p.cpuOptionsOf(pod.Policy())
	if options == p.config.CPU.Options {
		return &p.managers
	}
	own := p.managers
	own.cpu = p.cpu.WithOptions(options)
	own.cpuCost = cpuCost(options, p.machine)
	return &own
}

// allowedCPUs returns the CPUs that a pod may have to itself.
func (p *Planner) allowedCPUs(pod *ledger.Pod) topology.Set {
	if kind := pod.Policy().CPUKind; kind != "" {
		return p.cpu.Allocatable().Intersect(p.layout.CPUsOf(kind))
	}
	return p.cpu.Allocatable()
}

// givableCPUs are those of them that it may get now. One that holds withheld CPUs from earlier keeps them.
func (p *Planner) givableCPUs(pod *ledger.Pod) topology.Set {
	if pod.Policy().CPUKind == topology.IsolatedCPU {
		return p.allowedCPUs(pod)
	}
	return p.allowedCPUs(pod).Minus(p.withheld)
}

// pinned returns the CPUs and the memory that the policies pin for a part.
func (p *Planner) pinned(pod *ledger.Pod, part int) ledger.Demand {
	asked, _ := partOf(pod, part)
	var demand ledger.Demand
	policy := pod.Policy()
	if p.cpu.Static() && policy.CPUs != class.Shared && policy.CPUs != class.SharedLocal {
		demand.CPUs = asked.CPUs
	}
	if p.memory.Static() && policy.Memory != class.Unpinned {
		demand.Memory = asked.Memory
	}
	if pod.PodLevel == nil {
		return demand
	}
	podScope := p.alignmentFor(pod).Scope == topology.ScopePod
	switch {
	case !p.config.PodLevelResourceManagers || part == wholePod && !podScope:
		return ledger.Demand{}
	case podScope && pod.PodLevel.Demand.CPUs == 0:
		demand.CPUs = 0 // there is no allocation of which it could have a slice
	}
	return demand
}

func (p *Planner) requestOf(g goal, part int, cpus topology.Set, usage ledger.Usage) request {
	asked, keep := partOf(g.pod, part)
	r := request{part: part, keep: keep, cpus: cpus, complete: true}
	if part != wholePod {
		c := &g.pod.Containers[part]
		r.name = c.Name
		r.kind = c.Kind
		r.near = p.anchorsOf(*c)
	}
	if !keep.CPUs.IsEmpty() || !keep.Mems.IsEmpty() {
		r.ownNodes = keep.Nodes.Intersect(p.layout.Nodes()).Union(p.layout.NodesOf(keep.CPUs)).Union(keep.Mems)
	}

	wants := g.wants(part)
	pinned := p.pinned(g.pod, part)
	r.demand.CPUs = keep.CPUs.Len()
	if wants.has(wantCPUs) && pinned.CPUs > r.demand.CPUs {
		r.demand.CPUs = pinned.CPUs
		r.complete = false
	}
	if !keep.Mems.IsEmpty() {
		r.demand.Memory = asked.Memory.Plus(leavingMemory(g.pod, part))
	} else if wants.has(wantMemory) {
		r.demand.Memory = pinned.Memory
	}
	if wants.has(wantMemory) && len(r.demand.Memory) > 0 {
		r.complete = false
	}
	if wants.has(wantDevices) {
		r.demand.Devices = lackedDevices(asked.Devices, keep, usage)
		r.complete = r.complete && len(r.demand.Devices) == 0
	}
	return r
}

// leavingMemory returns what a part still holds after a resize. A pod-level allocation holds its containers'.
func leavingMemory(pod *ledger.Pod, part int) ledger.Amounts {
	switch {
	case part == wholePod:
		return pod.Memory()[0].Amounts.Minus(pod.PodLevel.Demand.Memory)
	case pod.PodLevel != nil && !pod.PodLevel.Mems.IsEmpty():
		return nil
	default:
		return pod.Containers[part].Leaving.Memory
	}
}

// lackedDevices leaves out the resources that no plugin serves now.
func lackedDevices(asked ledger.Amounts, keep *ledger.Assignment, usage ledger.Usage) (lacked ledger.Amounts) {
	for _, amount := range asked {
		if grant := keep.Grant(amount.Resource); grant != nil {
			amount.Quantity -= int64(len(grant.Devices))
		}
		if pool, offered := usage.Pool(amount.Resource); offered && pool.Connected() && amount.Quantity > 0 {
			lacked = append(lacked, amount)
		}
	}
	return lacked
}

// barKeptCPUs keeps each container off what those that run beside it keep, or have yet to leave.
func (s *spec) barKeptCPUs() {
	occupied := func(r *request) topology.Set { return r.keep.CPUs.Union(r.keep.Leaving.CPUs) }
	var earlier topology.Set // of those that are still running when the next starts
	for i := range s.containers {
		r := &s.containers[i]
		r.cpus = r.cpus.Minus(earlier)
		if r.kind != ledger.Init {
			earlier = earlier.Union(occupied(r))
		}
	}
	var later topology.Set
	for i := range slices.Backward(s.containers) {
		r := &s.containers[i]
		if r.kind != ledger.Init {
			r.cpus = r.cpus.Minus(later)
		}
		later = later.Union(occupied(r))
	}
}

// anchorsOf returns the containers' outside devices, and those that they hold. It leaves out the nodes
// that the machine lacks.
func (m *managers) anchorsOf(containers ...ledger.Container) (anchors []anchor) {
	add := func(name string, nodes topology.Set) {
		nodes = nodes.Intersect(m.layout.Nodes())
		if nodes.IsEmpty() {
			return
		}
		at := slices.IndexFunc(anchors, func(a anchor) bool { return a.name == name })
		if at < 0 {
			at = len(anchors)
			anchors = append(anchors, anchor{name, topology.Need{PerNode: make([]int64, m.layout.Nodes().Max()+1)}})
		}
		need := &anchors[at].need
		need.Amount++
		if nodes.Len() == 1 {
			need.PerNode[nodes.Max()]++
		} else {
			need.Spanning = append(need.Spanning, topology.Span{Nodes: nodes, Amount: 1})
		}
	}
	for i := range containers {
		for _, device := range containers[i].Outside {
			add(device.Name, device.Nodes)
		}
		for _, grant := range containers[i].Devices {
			for _, device := range grant.Devices {
				add(string(grant.Resource), device.Nodes)
			}
		}
	}
	return anchors
}

// keepable returns those of a displaced part's CPUs that it can build on.
func (p *Planner) keepable(pod *ledger.Pod, cpus topology.Set) topology.Set {
	left := cpus.Intersect(p.allowedCPUs(pod))
	if p.cpuOptionsOf(pod.Policy()).FullPCPUsOnly && !left.Equal(cpus) {
		return p.cpu.WholeCores(left)
	}
	return left
}
