package placement

import (
	"github.com/berth/berth/class"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A part of a pod is a container, given by its index, or wholePod for its pod-level allocation.
const wholePod = -1

// partOf returns a part's demand and assignment.
func partOf(pod *ledger.Pod, part int) (*ledger.Demand, *ledger.Assignment) {
	if part == wholePod {
		return &pod.PodLevel.Demand, &pod.PodLevel.Assignment
	}
	return &pod.Containers[part].Demand, &pod.Containers[part].Assignment
}

// partsOf returns the parts in the order in which they choose.
func partsOf(pod *ledger.Pod) []int {
	parts := make([]int, 0, len(pod.Containers)+1)
	if pod.PodLevel != nil {
		parts = append(parts, wholePod)
	}
	for i := range pod.InitsLast() {
		parts = append(parts, i)
	}
	return parts
}

// A goal is what a caller asks of the planner.
type goal struct {
	purpose purpose
	// pod has the demands. All that it holds must be kept, which may be only some of a part's CPUs or devices.
	pod *ledger.Pod
	// wants says which of the things that a part lacks it is to get. With kept memory, wantMemory means more of it.
	wants func(part int) wanted
	// hint, if set, has the only places that will do.
	hint *hint
}

// The purpose says what may happen if a part cannot have the rest beside what it keeps.
type purpose int

const (
	admission purpose = iota // it keeps nothing
	addition                 // it is refused
	resize                   // it may take more NUMA nodes
	pinning                  // it stays unpinned
	repair                   // the pod may move; failing that, the part stays unpinned
)

// wanted is a set of kinds of resource.
type wanted int

const (
	wantCPUs wanted = 1 << iota
	wantMemory
	wantDevices
)

func (w wanted) has(kind wanted) bool { return w&kind != 0 }

func wantsAll(int) wanted { return wantCPUs | wantMemory | wantDevices }

func wantsOnly(part int, kind wanted) func(int) wanted {
	return func(other int) wanted {
		if other == part {
			return kind
		}
		return 0
	}
}

// A spec is a goal under the policies. It has all that the search may know of them.
type spec struct {
	*managers
	goal

	alignment topology.Alignment
	// asOne has all containers aligned on one set of NUMA nodes.
	asOne bool
	// socketWide lets CPUs come from anywhere in the sockets of the chosen nodes.
	socketWide bool
	// packs puts whole nodes before the CPU options' measures.
	packs bool
	// nodes and cpus are the NUMA nodes and the CPUs that the pod may use.
	nodes, cpus topology.Set
	// cpuKind is set if those CPUs are only the ones of that kind.
	cpuKind topology.CPUKind
	// splitsMemory has memory on several nodes counted on each by itself.
	splitsMemory bool
	// redivides lets that be divided again for the parts that get nothing more.
	redivides bool
	// mustPair allows only devices that share root ports.
	mustPair bool
	// asKubelet has the containers placed as in kubelet.go.
	asKubelet bool
	// checksIdleCores is set for such a kubelet under full-pcpus-only.
	checksIdleCores bool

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
	part int
	name string // empty for the whole pod
	kind ledger.Kind

	// demand has the CPUs and the memory that it is to have in all, and the devices that it still lacks.
	demand ledger.Demand
	// cpus are those that it may use.
	cpus topology.Set
	// near are the devices with which it is aligned, apart from those that it is to get.
	near []anchor
	// hinted, if set, is the only place that will do.
	hinted *hintedPlace

	keep *ledger.Assignment
	// ownNodes are the NUMA nodes of the CPUs and the memory that it keeps.
	ownNodes topology.Set
	// complete is set if it is to get nothing more.
	complete bool
}

// An anchor is a part's devices of one name. The chosen nodes must be local to them all.
type anchor struct {
	name string
	need topology.Need
}

func (s *spec) request(part int) *request {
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

// singlePass reports whether no container gets a second try, and there is no fallback.
func (s *spec) singlePass() bool { return s.hint != nil || s.asKubelet }

// confined reports whether there are NUMA nodes that the pod may not use.
func (s *spec) confined() bool { return !s.nodes.Equal(s.layout.Nodes()) }

// strict reports whether a part is refused rather than misaligned.
func (s *spec) strict() bool {
	return s.alignment.Policy != topology.PolicyNone && s.alignment.Policy != topology.PolicyBestEffort
}

// takesFewestNodes reports whether the widest resource decides the size of a set, and the others follow.
func (s *spec) takesFewestNodes() bool { return s.alignment.Policy == class.FewestNUMANodes }

// cpuCapacity describes a request against the empty machine. As in the kubelet, the reserved CPUs count,
// but not under the rules that are Berth's own.
func (s *spec) cpuCapacity(count int) topology.Need {
	switch {
	case s.takesFewestNodes() || s.cpuKind != "":
		return s.cpu.Need(count, s.cpu.Givable(s.cpus))
	case !s.withheld.IsEmpty():
		return s.cpu.Need(count, s.layout.CPUsOn(s.layout.Nodes()).Minus(s.withheld))
	default:
		return s.cpu.Capacity(count)
	}
}

// unaligned returns the spec under the topology policy none.
func (s *spec) unaligned() *spec {
	relaxed := *s
	relaxed.alignment = topology.Alignment{Policy: topology.PolicyNone}
	relaxed.asOne = !s.whole.demand.IsZero()
	return &relaxed
}

// eachByItself returns the spec in the scope container.
func (s *spec) eachByItself() *spec {
	relaxed := *s
	relaxed.asOne = false
	return &relaxed
}

// Each of the next three returns the spec itself if it would change nothing.

// ignoringKinds takes all CPUs for alike, since kinds must not cost a pod its place.
func (s *spec) ignoringKinds() *spec {
	if !s.cpu.HasKinds() {
		return s
	}
	return s.withCPUManager(s.cpu.IgnoringKinds())
}

// acrossSockets sets socketWide. That can leave room on a node for a later container's device.
func (s *spec) acrossSockets() *spec {
	if !s.cpu.AlignsBySocket() || s.alignment.Policy == topology.PolicyNone {
		return s
	}
	relaxed := *s
	relaxed.socketWide = true
	return &relaxed
}

// packed takes whole nodes before it spreads CPUs or picks caches, as the kubelet does. That can leave another
// node to a later container.
func (s *spec) packed() *spec {
	if !s.cpu.Shapes() || s.alignment.Policy == topology.PolicyNone {
		return s
	}
	relaxed := s.withCPUManager(s.cpu.Packing())
	relaxed.packs = true
	return relaxed
}

func (s *spec) withCPUManager(cpu *cpumanager.Manager) *spec {
	relaxed := *s
	relaxed.managers = new(*s.managers)
	relaxed.cpu = cpu
	return &relaxed
}
