// Package cpuchoice chooses CPUs. It is package cpumanager with all that the planner needs besides.
// It is pure policy: it has no state, and is safe for concurrent use.
package cpuchoice

import (
	"errors"
	"fmt"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth/topology"
)

// The ways in which Take fails.
var (
	ErrShortage   = errors.New("too few CPUs are free")
	ErrWholeCores = errors.New("full-pcpus-only is set, and the free whole cores do not add up to the request")
)

// Chooser applies one configuration to one machine.
type Chooser struct {
	hardware
	static      bool
	options     Options
	reserved    topology.Set
	allocatable topology.Set
	ignored     cpuset.CPUSet
	// kinds are the allocatable CPUs of each kind, if there are several.
	kinds []topology.Set
	// weights, if set, are by node id. A request is split over the nodes in that proportion.
	weights []int
	// wholeUnitsFirst leaves to the options only what whole sockets and nodes do not make up.
	wholeUnitsFirst bool
}

// New returns a chooser for a valid machine. An error names the field of config.
func New(machine *topology.Machine, config Config) (*Chooser, error) {
	m := &Chooser{hardware: newHardware(machine), static: config.Static, options: config.Options}
	if !m.static {
		return m, nil
	}
	if err := m.CheckOptions(m.options); err != nil {
		return nil, fmt.Errorf("Options: %w", err)
	}
	if config.Reserved.IsEmpty() {
		if config.ReservedCount > m.placed.Len() {
			return nil, fmt.Errorf(
				"ReservedCount: %d is more than the machine's %d CPUs", config.ReservedCount, m.placed.Len(),
			)
		}
		m.reserved = m.reserve(config.ReservedCount)
	} else {
		m.reserved = topology.SetOf(config.Reserved).Intersect(m.online)
		m.ignored = config.Reserved.Difference(machine.CPUs)
	}
	m.allocatable = m.placed.Minus(m.reserved)
	m.kinds = kindsOf(machine, m.allocatable)
	return m, nil
}

// CheckOptions refuses options that pull in opposite directions, or that this machine cannot serve.
func (m *Chooser) CheckOptions(options Options) error {
	if options.AlignBySocket && len(m.sockets) > m.cpuNodes {
		return fmt.Errorf(
			"align-by-socket needs sockets that consist of NUMA nodes, but there are %d sockets and %d nodes",
			len(m.sockets), m.cpuNodes,
		)
	}
	return options.Validate()
}

// WithOptions returns a chooser that has the same CPUs reserved, and chooses by other options.
func (m *Chooser) WithOptions(options Options) *Chooser {
	other := *m
	other.options = options
	return &other
}

// reserve must choose as it always has, or pods would hold CPUs that have become reserved.
func (m *Chooser) reserve(count int) topology.Set {
	if m.Shapes() {
		return m.byOptions(m.placed, count, 1)
	}
	return m.choose(m.placed, count, 1)
}

// Options returns the options by which the chooser chooses.
func (m *Chooser) Options() Options { return m.options }

// Static reports whether containers get CPUs of their own.
func (m *Chooser) Static() bool { return m.static }

// Allocatable returns the CPUs that can be given out.
func (m *Chooser) Allocatable() topology.Set { return m.allocatable }

// Ignored returns the reserved CPUs that the machine lacks.
func (m *Chooser) Ignored() cpuset.CPUSet { return m.ignored }

// SharedPool returns the shared pool while no CPU is exclusive.
func (m *Chooser) SharedPool() topology.Set {
	if m.options.StrictCPUReservation {
		return m.online.Minus(m.reserved)
	}
	return m.online
}

// Need describes a request against the free CPUs.
func (m *Chooser) Need(count int, free topology.Set) topology.Need {
	perNode := make([]int64, len(m.nodes))
	for id := range m.nodes {
		perNode[id] = int64(m.nodes[id].countIn(free))
	}
	return topology.Need{Amount: int64(count), PerNode: perNode}
}

// Capacity describes a request against the empty machine, on which reserved CPUs count.
func (m *Chooser) Capacity(count int) topology.Need {
	return topology.Need{Amount: int64(count), PerNode: m.nodeSizes}
}

// On returns those of the CPUs that are on the nodes. No nodes means all.
func (m *Chooser) On(nodes, cpus topology.Set) topology.Set {
	if nodes.IsEmpty() {
		return cpus
	}
	var within topology.Set
	for id := range nodes.All() {
		if id < len(m.nodes) {
			within = within.Union(m.nodes[id].cpus)
		}
	}
	return cpus.Intersect(within)
}

// WholeCores returns those of the CPUs whose siblings are all among them too.
func (m *Chooser) WholeCores(cpus topology.Set) topology.Set {
	whole, _ := m.idleCores(cpus, 1)
	return whole
}

// ThreadsPerCore returns the size of every core, or 0 if the cores differ.
func (m *Chooser) ThreadsPerCore() int {
	if m.minThreads != m.maxThreads {
		return 0
	}
	return m.maxThreads
}

// Givable returns those of the free CPUs that can be given out: under full-pcpus-only, the whole cores.
func (m *Chooser) Givable(free topology.Set) topology.Set {
	if m.options.FullPCPUsOnly {
		return m.WholeCores(free)
	}
	return free
}

// takeAny chooses among allocatable CPUs, whatever their kinds.
func (m *Chooser) takeAny(free topology.Set, count int) (topology.Set, error) {
	switch {
	case m.options.FullPCPUsOnly:
		return m.takeWholeCores(free, count)
	case free.Len() < count:
		return nil, ErrShortage
	default:
		return m.choose(free, count, 1), nil
	}
}

// choose takes count CPUs, in whole multiples, from free ones that are known to suffice.
func (m *Chooser) choose(free topology.Set, count, multiple int) topology.Set {
	if m.options.AlignBySocket && m.weights == nil {
		return m.inFewestSockets(free, count, multiple)
	}
	return m.byOptions(free, count, multiple)
}

func (m *Chooser) byOptions(free topology.Set, count, multiple int) topology.Set {
	if m.weights != nil {
		return m.inProportion(free, count, multiple)
	}
	if !m.wholeUnitsFirst || !m.Shapes() {
		return m.shape(free, count, multiple)
	}
	p := newPicker(free, count)
	for _, units := range [...][]unit{m.large, m.small} {
		for i := range units {
			p.takeWhole(&units[i])
		}
	}
	if p.needed == 0 {
		return p.taken
	}
	return p.taken.Union(m.shape(p.free, p.needed, multiple))
}

func (m *Chooser) shape(free topology.Set, count, multiple int) topology.Set {
	switch {
	case m.options.DistributeAcrossCores:
		return m.acrossCores(free, count)
	case m.options.DistributeAcrossNUMA:
		return m.acrossNodes(free, count, multiple)
	case m.options.PreferAlignByUncoreCache:
		return m.pack(m.fewestCaches(free, count), count)
	default:
		return m.pack(free, count)
	}
}
