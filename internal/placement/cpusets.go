package placement

// Where a container runs follows from what its pod holds, its class, and what the other pods leave.

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// LimitsOf returns a container's own CPUs, or else its pod's pool, or else the shared pool, as its class has those;
// and its memory nodes. A container that the pod's entry lacks, such as an ephemeral one, has nothing of its own.
// It returns false if the container belongs in the shared pool, and that is empty.
func LimitsOf(s *ledger.Snapshot, pod *ledger.Pod, container string) (limits ledger.Limits, ok bool) {
	if i := int(partNamed(pod, container)); i >= 0 {
		c := &pod.Containers[i]
		limits = ledger.Limits{CPUs: c.CPUs, Mems: s.Allocatable().MemsOf(pod, c), Mixed: MixesCPUs(pod) && !c.CPUs.IsEmpty()}
		if limits.CPUs.IsEmpty() {
			limits.CPUs = poolNow(pod, i)
		}
		limits.CPUs = ThreadsInUse(s, pod, limits.CPUs)
		if MixesCPUs(pod) || sharesLocally(pod) && limits.CPUs.IsEmpty() {
			limits.CPUs = limits.CPUs.Union(localSharedCPUs(s, pod, c, limits.CPUs))
		}
	}
	if !limits.CPUs.IsEmpty() || !s.Allocatable().StaticCPUs {
		return limits, true
	}
	limits.CPUs = s.SharedCPUs()
	if limits.CPUs.IsEmpty() {
		limits.CPUs = borrowedCPUs(s, pod)
	}
	return limits, !limits.CPUs.IsEmpty()
}

// ThreadsInUse returns those of a pod's own CPUs on which its class has it run.
func ThreadsInUse(s *ledger.Snapshot, pod *ledger.Pod, held topology.Set) topology.Set {
	machine := s.Allocatable().Machine
	if !usesOneThreadPerCore(pod) || machine == nil {
		return held
	}
	return oneThreadPerCore(machine, held)
}

// oneThreadPerCore keeps the lowest of each core's CPUs in the set. A pod may lack a thread that has come online late.
func oneThreadPerCore(machine *topology.Machine, cpus topology.Set) topology.Set {
	for _, core := range machine.Cores {
		if threads := topology.SetOf(core).Intersect(cpus); threads.Len() > 1 {
			cpus = cpus.Minus(topology.NewSet(slices.Collect(threads.All())[1:]...))
		}
	}
	return cpus
}

// WholeCores returns the CPUs, and the other threads of their cores.
func WholeCores(machine *topology.Machine, cpus topology.Set) topology.Set {
	for _, core := range machine.Cores {
		if threads := topology.SetOf(core); threads.Intersects(cpus) {
			cpus = cpus.Union(threads)
		}
	}
	return cpus
}

// localSharedCPUs returns those on the nodes of a container's own CPUs, or without any, of its devices and memory.
// It returns the whole shared pool if the configuration leaves those nodes none, as when their CPUs are all isolated,
// and for a container without CPUs of its own while its nodes have too few.
func localSharedCPUs(s *ledger.Snapshot, pod *ledger.Pod, c *ledger.Container, own topology.Set) topology.Set {
	layout := s.Allocatable().Layout
	if !s.Allocatable().StaticCPUs || layout == nil {
		return nil
	}
	nodes := layout.NodesOf(own)
	if nodes.IsEmpty() {
		nodes = pod.LocalNodes(c)
		if isShortOfLocalCPUs(s, nodes, c.LocalMilliCPUs) {
			return s.SharedCPUs()
		}
	}
	local := layout.CPUsOn(nodes)
	if !local.Intersects(s.Allocatable().SharedPool) {
		return s.SharedCPUs()
	}
	return s.SharedCPUs().Intersect(local)
}

// isShortOfLocalCPUs reports whether the NUMA nodes have fewer shared CPUs than the shared-local containers on them
// request together, or than atLeast millicores. That is for an init container, which the sum leaves out.
func isShortOfLocalCPUs(s *ledger.Snapshot, nodes topology.Set, atLeast int64) bool {
	layout := s.Allocatable().Layout
	var requested int64
	for _, request := range s.Usage().Local {
		if layout.WithoutOwnMemory(request.Nodes).Within(nodes) {
			requested += request.MilliCPUs
		}
	}
	shared := s.SharedCPUs().Intersect(layout.CPUsOn(nodes))
	return 1000*int64(shared.Len()) < max(requested, atLeast)
}

// poolNow is Pool without the CPUs of a later init container that may not have finished. A sidecar
// that would have none left shares them.
func poolNow(pod *ledger.Pod, i int) topology.Set {
	pool := pod.Pool(i)
	if pool.IsEmpty() {
		return nil
	}
	rest := pool
	for j, c := range pod.Containers {
		if c.Kind == ledger.Init && pod.RunTogether(i, j) && !hasFinished(pod, j) {
			rest = rest.Minus(c.CPUs)
		}
	}
	if rest.IsEmpty() {
		return pool
	}
	return rest
}

// hasFinished reports whether an init container has made way for a later container.
func hasFinished(pod *ledger.Pod, i int) bool {
	runs := func(c ledger.Container) bool { return pod.MayRun(c.Name) }
	return !runs(pod.Containers[i]) && slices.ContainsFunc(pod.Containers[i+1:], runs)
}

// IsExclusive reports whether a container has CPUs of its own, on which no other is to run.
func IsExclusive(pod *ledger.Pod, container string) bool {
	i := int(partNamed(pod, container))
	if i < 0 || pod.Containers[i].CPUs.IsEmpty() {
		return false
	}
	if pod.Containers[i].Kind != ledger.Init {
		return true
	}
	for j, earlier := range pod.Containers[:i] {
		if earlier.CPUs.IsEmpty() && pod.RunTogether(i, j) && poolNow(pod, j).Intersects(pod.Containers[i].CPUs) {
			return false
		}
	}
	return true
}
