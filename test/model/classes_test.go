package model_test

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// classOf returns a class with no field set for a pod that has the node's own policy.
func classOf(pod *ledger.Pod) class.Class { return *cmp.Or(pod.Class, &class.Class{}) }

func (h *history) alignmentOf(c class.Class) (topology.Policy, topology.Scope) {
	policy := cmp.Or(c.TopologyPolicy, h.config.Alignment.Policy)
	if policy == topology.PolicyNone {
		return policy, topology.ScopeContainer
	}
	return policy, cmp.Or(c.TopologyScope, h.config.Alignment.Scope)
}

// checkClass judges a new grant by the classes as the administrator has written them. A hint is no excuse.
func (h *history) checkClass(manifest *v1.Pod, pod *ledger.Pod) {
	var written class.Class
	withheld := cpuset.New()
	for _, c := range h.config.Classes.Classes {
		if c.Name == cmp.Or(manifest.Annotations[class.Annotation], h.config.Classes.Default) {
			written = c
		}
		if c.CPUKind == topology.IsolatedCPU {
			withheld = h.config.Machine.Isolated
		}
	}
	cpus := pod.CPUs().CPUSet()
	takesPartOf := func(core cpuset.CPUSet) bool { return core.Intersection(cpus).Size()%core.Size() != 0 }
	wholeCores := written.CPUOptions != nil && written.CPUOptions.FullPCPUsOnly
	switch {
	case classOf(pod).Name != written.Name:
		h.fail(fmt.Sprintf("it has the class %q", classOf(pod).Name))
	case (written.CPUs == class.Shared || written.CPUs == class.SharedLocal) && !cpus.IsEmpty():
		h.fail("it has CPUs of its own")
	case written.Memory == class.Unpinned && len(pod.Memory()) > 0:
		h.fail("its memory is pinned")
	case written.CPUKind != "" && !cpus.IsSubsetOf(h.config.Machine.CPUsOf(written.CPUKind).CPUSet()):
		h.fail(fmt.Sprint("it has CPUs of another kind: ", cpus))
	case written.CPUKind != topology.IsolatedCPU && !cpus.Intersection(withheld).IsEmpty():
		h.fail(fmt.Sprint("it has isolated CPUs: ", cpus))
	case !h.node.SharedCPUs().Intersection(withheld).IsEmpty():
		h.fail("isolated CPUs are in the shared pool")
	case wholeCores && slices.ContainsFunc(h.config.Machine.Cores, takesPartOf):
		h.fail(fmt.Sprint("it has a part of a core: ", cpus))
	case h.lacksAny(pod, h.config.CPU.Policy != "", h.config.Memory.Policy != ""):
		h.fail("it lacks CPUs or memory that its class gives")
	}
	h.checkWidth(pod)
	h.checkSplitMemory(pod)
	if written.DevicePairing == class.Required {
		h.checkPairs(pod)
	}
}

// nodesOf returns the NUMA nodes of an assignment's CPUs, memory and devices.
func (h *history) nodesOf(a *ledger.Assignment) cpuset.CPUSet {
	nodes := a.Mems.CPUSet()
	for _, node := range h.config.Machine.Nodes {
		if !node.CPUs.Intersection(a.CPUs.CPUSet()).IsEmpty() {
			nodes = nodes.Union(cpuset.New(node.ID))
		}
	}
	for _, grant := range a.Devices {
		for _, device := range grant.Devices {
			nodes = nodes.Union(device.Nodes.CPUSet())
		}
	}
	return nodes
}

// checkWidth expects one NUMA node under single-numa-node, and under the other strict policies for a small pod.
func (h *history) checkWidth(pod *ledger.Pod) {
	policy, scope := h.alignmentOf(classOf(pod))
	if policy == topology.PolicyNone || policy == topology.PolicyBestEffort {
		return
	}
	isWide := func(d ledger.Demand) bool {
		return d.CPUs > 1 && (classOf(pod).CPUKind != "" || !h.config.Machine.Isolated.IsEmpty()) ||
			d.Memory.Of(v1.ResourceMemory) > 16<<30 || d.Devices.Of(gpu) > 2
	}
	mayBeWide := pod.PodLevel != nil && isWide(pod.PodLevel.Demand) ||
		slices.ContainsFunc(pod.Containers, func(c ledger.Container) bool { return isWide(c.Demand) })
	if policy != topology.PolicySingleNUMANode && mayBeWide {
		return
	}
	all := cpuset.New()
	for _, a := range pod.Assignments() {
		all = all.Union(h.nodesOf(a))
		if h.nodesOf(a).Size() > 1 || scope == topology.ScopePod && all.Size() > 1 {
			h.fail(fmt.Sprintf("under %s it is on the NUMA nodes %v", policy, all))
		}
	}
}

func (h *history) checkSplitMemory(pod *ledger.Pod) {
	for _, block := range pod.Memory() {
		if classOf(pod).Memory == class.Split && block.Nodes.Len() > 1 {
			h.fail(fmt.Sprint("its memory is not split among the NUMA nodes ", block.Nodes))
		}
	}
}

// checkPairs relies on the shapes: a container with a NIC has one GPU, and only init containers can reuse one.
func (h *history) checkPairs(pod *ledger.Pod) {
	for _, c := range pod.Containers {
		if c.Grant(nic) != nil && rootPortOf(nic, c.Grant(nic).IDs()[0]) != rootPortOf(gpu, c.Grant(gpu).IDs()[0]) {
			h.fail(fmt.Sprintf("the devices of %s share no root port", c.Name))
		}
	}
	var needed int
	for _, c := range pod.Containers {
		if c.Kind != ledger.Init {
			needed += int(c.Demand.Devices.Of(gpu))
		}
	}
	held, nodes := sets.New[string](), cpuset.New()
	for _, device := range pod.Devices(gpu) {
		held.Insert(device.ID)
		nodes = nodes.Union(device.Nodes.CPUSet())
	}
	if held.Len() > needed && nodes.Size() == 1 {
		h.fail(fmt.Sprintf("a GPU too many: it needs %d, and holds %v", needed, sets.List(held)))
	}
}

// lacksAny reports whether a pod lacks something that its class gives on a node that pins CPUs, memory or both.
// An init container's memory does not count, since that comes and goes.
func (h *history) lacksAny(pod *ledger.Pod, cpus, memory bool) bool {
	c := classOf(pod)
	cpus = cpus && c.CPUs != class.Shared && c.CPUs != class.SharedLocal
	memory = memory && c.Memory != class.Unpinned
	lacks := func(d ledger.Demand, a ledger.Assignment, isInit bool) bool {
		return cpus && a.CPUs.Len() < d.CPUs || memory && !isInit && len(d.Memory) > 0 && a.Mems.IsEmpty()
	}
	if _, scope := h.alignmentOf(c); pod.PodLevel != nil && scope == topology.ScopePod {
		if lacks(pod.PodLevel.Demand, pod.PodLevel.Assignment, false) {
			return true
		}
		cpus = cpus && pod.PodLevel.Demand.CPUs > 0
	}
	return slices.ContainsFunc(pod.Containers, func(c ledger.Container) bool {
		return lacks(c.Demand, c.Assignment, c.Kind == ledger.Init)
	})
}

// checkUnpinned lets a pod keep its mark while the node's policy is not to pin what the pod once had, or waited for.
// A terminating pod is not planned again, and keeps it too.
func (h *history) checkUnpinned(p *pod, held *ledger.Pod) {
	cpus, memory := h.config.CPU.Policy != "", h.config.Memory.Policy != ""
	p.wantsCPUs = p.wantsCPUs || !held.CPUs().IsEmpty() || held.Unpinned && h.lacksAny(held, cpus, false)
	p.wantsMemory = p.wantsMemory || len(held.Memory()) > 0 || held.Unpinned && h.lacksAny(held, false, memory)
	awaitsPolicy := p.wantsCPUs && !cpus || p.wantsMemory && !memory
	if held.Unpinned && !awaitsPolicy && held.Phase() != ledger.Terminating && !h.lacksAny(held, cpus, memory) {
		h.fail(fmt.Sprintf("still unpinned: pod %s has all that its class gives: %q", held.Name, holdings(held)))
	}
}

// checkNothingTaken follows an edit of the classes. A pod that was unpinned may have gained.
func (h *history) checkNothingTaken(before *ledger.Snapshot) {
	for _, was := range before.Pods() {
		now := h.node.Snapshot().Pod(was.UID)
		if now == nil {
			continue // check knows whether it may be gone
		}
		for i, had := range was.Assignments() {
			has := now.Assignments()[i]
			if !had.CPUs.Within(has.CPUs) || !had.Mems.IsEmpty() && !had.Mems.Equal(has.Mems) {
				h.fail(fmt.Sprintf("a class edit took from pod %s: it had %q, and has %q", was.Name, holdings(was), holdings(now)))
			}
		}
	}
}
