package placement

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A spec is a goal under a policy. It says what each part is to have, may use, and must keep or be near.
type spec struct {
	// Policy is a copy, which the pod's own options narrow and the fallbacks loosen.
	Policy
	goal

	procedure procedure
	cpuRange  cpuRange

	// whole is the pod-level allocation. Its demand is zero if the pod gets none.
	whole      request
	containers []request
	// peak is the most that the containers need at any one time.
	peak ledger.Demand
	// keeps is set if the pod holds anything already, and keptCPUs are all its CPUs.
	keeps    bool
	keptCPUs topology.Set
}

// A request is what one part is to have.
type request struct {
	part part
	name string // empty for the whole pod
	kind ledger.Kind

	// demand has the CPUs and the memory that it is to have in all, and the devices that it still lacks.
	demand ledger.Demand
	// cpus are those that it may use.
	cpus topology.Set
	// near are the devices with which it is aligned, apart from those that it is to get.
	near []anchor
	// wishedNear are the devices that it should be near if there is room.
	wishedNear topology.Need
	// localMilliCPUs is what it requests of the shared CPUs on its nodes.
	localMilliCPUs int64

	keep *ledger.Assignment
	// ownNodes are the NUMA nodes of the CPUs and the memory that it keeps.
	ownNodes topology.Set
	// complete is set if it is to get nothing more.
	complete bool
}

// specOf needs the usage only for the resources that plugins offer.
func (p *Planner) specOf(g goal, usage ledger.Usage) *spec {
	pod := g.pod
	s := &spec{Policy: p.policyWithOptions(pod), goal: g, procedure: ownProcedure{}, cpuRange: cpusOnNodes}
	if g.policy != nil {
		s.Policy = *g.policy
	}
	if g.purpose == admission {
		s.procedure = s.admission
	} else {
		s.noteHoldings()
	}
	s.givableCPUs = s.givableCPUs.Union(s.keptCPUs.Intersect(s.allowedCPUs))

	if pod.PodLevel != nil {
		s.whole = s.newRequest(wholePod, usage)
	}
	var peak ledger.Peak
	s.containers = make([]request, len(pod.Containers))
	for i := range s.containers {
		s.containers[i] = s.newRequest(part(i), usage)
		peak.Add(s.containers[i].kind, s.containers[i].demand)
	}
	s.peak = peak.Demand()
	if s.keeps {
		s.barKeptCPUs()
	}
	if g.hint != nil {
		g.hint.narrowSpec(s)
	}
	return s
}

// policyWithOptions returns a pod's policy, narrowed to the NUMA node that the host has selected for it.
func (p *Planner) policyWithOptions(pod *ledger.Pod) Policy {
	policy := *p.PolicyOf(pod.Class)
	if !pod.Within.IsEmpty() {
		policy.nodes = policy.nodes.Intersect(pod.Within)
		policy.givableCPUs = policy.givableCPUs.Intersect(p.layout.CPUsOn(policy.nodes))
	}
	return policy
}

func (s *spec) noteHoldings() {
	s.keeps = !s.pod.HoldsNothing()
	s.keptCPUs = s.pod.CPUs()
	if hasShares(s.pod) {
		s.memoryMode = splitMemory{} // an imported pod can have shares without a class
	}
}

func (s *spec) newRequest(part part, usage ledger.Usage) request {
	asked, keep := part.of(s.pod)
	r := request{part: part, keep: keep, cpus: s.givableCPUs, complete: true}
	if part != wholePod {
		c := &s.pod.Containers[part]
		r.name = c.Name
		r.kind = c.Kind
		s.anchor(&r, *c)
	}
	if !keep.CPUs.IsEmpty() || !keep.Mems.IsEmpty() {
		r.ownNodes = keep.Nodes.Intersect(s.layout.Nodes()).Union(s.layout.NodesOf(keep.CPUs)).Union(keep.Mems)
	}

	wants := s.wants(part)
	pinned := s.pinned(s.pod, part)
	r.demand.CPUs = keep.CPUs.Len()
	if wants.has(wantCPUs) && pinned.CPUs > r.demand.CPUs {
		r.demand.CPUs = pinned.CPUs
		r.complete = false
	}
	if part != wholePod && r.demand.CPUs == 0 {
		r.localMilliCPUs = s.pod.Containers[part].LocalMilliCPUs
	}
	if !keep.Mems.IsEmpty() {
		r.demand.Memory = asked.Memory.Plus(leavingMemory(s.pod, part))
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
func leavingMemory(pod *ledger.Pod, part part) (leaving ledger.Amounts) {
	switch {
	case part == wholePod:
		for i := range pod.Containers {
			leaving = leaving.Max(pod.Containers[i].Leaving.Memory)
		}
		return leaving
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

func (s *spec) requestOf(part part) *request {
	if part == wholePod {
		return &s.whole
	}
	return &s.containers[part]
}

// total returns what the pod needs as a whole.
func (s *spec) total() ledger.Demand {
	total := s.peak
	if s.whole.demand.CPUs > 0 {
		total.CPUs = s.whole.demand.CPUs
	}
	if len(s.whole.demand.Memory) > 0 {
		total.Memory = s.whole.demand.Memory
	}
	return total
}

// alignsAsOne reports whether all containers go on one set of NUMA nodes.
func (s *spec) alignsAsOne() bool {
	return s.Alignment.Scope == topology.ScopePod || !s.whole.demand.IsZero()
}

// confined reports whether there are NUMA nodes that the pod may not use.
func (p *Policy) confined() bool { return !p.nodes.Equal(p.layout.Nodes()) }
