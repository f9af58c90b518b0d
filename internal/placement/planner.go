// Package placement plans whole pods. A plan is a pure function of the machine, the policies, a snapshot
// and the pod, and is made in three steps:
//
//	resolve   adds a pod's class to the node's configuration, which gives its policy (resolve.go)
//	specify   says what each container is to have under that policy (spec.go)
//	solve     searches for places that meet the spec (solve.go, and the files that it names)
//
// Admissions, resizes, repairs and late additions differ only in their goals: in what the pod must keep,
// and what it is to get. Each has a file that states its goal, and none has a search of its own.
package placement

import (
	"errors"
	"fmt"

	"github.com/berth/berth/class"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/internal/cpuchoice"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

// Config is the part of a node's configuration that decides places. berth.Config describes its fields.
type Config struct {
	Machine                  *topology.Machine
	CPU                      cpumanager.Config
	Memory                   memorymanager.Config
	Alignment                topology.Alignment
	PodLevelResourceManagers bool
	Classes                  class.Config
	FollowHints              bool
	AlignClaims              bool
	// StockKubelet is for a node that Berth does not run. An admission then counts on nothing that only Berth does.
	StockKubelet bool
	// KubeletDevices is for a scheduler's view of a node with the agent. If it is set, the view's devices are the
	// kubelet's, which chooses them under this alignment before the agent places the pod.
	KubeletDevices topology.Alignment
}

// Planner is a machine and its policies. It is immutable, and safe for concurrent use.
type Planner struct {
	managers

	config      Config
	allocatable ledger.Allocatable
	// own is the policy of a pod without a class.
	own     *Policy
	classes map[string]definedClass
	// selecting is in the order of the configuration.
	selecting []selectingClass
}

// managers know the machine, and choose within the NUMA nodes that the search has chosen.
type managers struct {
	machine *topology.Machine
	layout  *topology.Layout
	cpu     *cpuchoice.Chooser
	memory  *memorymanager.Manager
	devices *devicemanager.Manager
	cpuCost int
	// sharedPool is without the withheld CPUs, which are the isolated ones once a class names them.
	sharedPool, withheld topology.Set
}

var errSocketsOnOneNode = errors.New("align-by-socket aligns on several NUMA nodes, " +
	"which the policy single-numa-node forbids")

// New returns a planner, or an error that starts with the field at fault.
func New(config Config) (*Planner, error) {
	if err := config.Machine.Validate(); err != nil {
		return nil, fmt.Errorf("Machine: %w", err)
	}
	if err := config.Alignment.Validate(); err != nil {
		return nil, fmt.Errorf("Alignment.%w", err)
	}
	if err := config.KubeletDevices.Validate(); err != nil {
		return nil, fmt.Errorf("KubeletDevices.%w", err)
	}
	if config.CPU.Options.AlignBySocket && config.Alignment.Policy == topology.PolicySingleNUMANode {
		return nil, fmt.Errorf("CPU.Options: %w", errSocketsOnOneNode)
	}
	if config.StockKubelet && len(config.Classes.Classes) > 0 {
		return nil, errors.New("Classes: a stock kubelet has none")
	}
	if config.StockKubelet && config.FollowHints {
		return nil, errors.New("FollowHints: a stock kubelet follows none")
	}
	machine := withIsolated(config.Machine, config.Classes.IsolatedCPUs)
	cpu, err := cpumanager.New(machine, config.CPU)
	if err != nil {
		return nil, fmt.Errorf("CPU.%w", err)
	}
	memory, err := memorymanager.New(machine, config.Memory)
	if err != nil {
		return nil, fmt.Errorf("Memory.%w", err)
	}
	p := &Planner{
		config: config,
		managers: managers{
			machine: machine,
			layout:  topology.NewLayout(machine),
			cpu:     (*cpuchoice.Chooser)(cpu),
			memory:  memory,
			devices: devicemanager.New(machine),
		},
	}
	if err := p.defineClasses(); err != nil {
		return nil, fmt.Errorf("Classes: %w", err)
	}
	p.allocatable = p.describeAllocatable()
	return p, nil
}

// withIsolated returns the machine as if the kernel had isolated these CPUs too.
func withIsolated(machine *topology.Machine, cpus topology.Set) *topology.Machine {
	if cpus.IsEmpty() {
		return machine
	}
	changed := *machine
	changed.Isolated = machine.Isolated.Union(cpus.CPUSet().Intersection(machine.CPUs))
	return &changed
}

// Config returns what New was given.
func (p *Planner) Config() Config { return p.config }

// Allocatable returns what plans draw on.
func (p *Planner) Allocatable() ledger.Allocatable { return p.allocatable }

func (p *Planner) describeAllocatable() ledger.Allocatable {
	return ledger.Allocatable{
		Machine:     p.machine,
		Layout:      p.layout,
		Nodes:       p.layout.Nodes(),
		MemoryNodes: p.memory.Mems(p.layout.Nodes()),
		Online:      topology.SetOf(p.machine.CPUs),
		StaticCPUs:  p.cpu.Static(),
		CPUs:        p.cpu.Allocatable(),
		SharedPool:  p.sharedPool,
		Withheld:    p.withheld,
		ClassFormat: ledger.FormatOf(p.config.Classes),
		Memory:      p.memory.Allocatable(),
	}
}

// Ignored describes the reservations of what the machine lacks.
func (p *Planner) Ignored() (notes []string) {
	if cpus := p.cpu.Ignored(); !cpus.IsEmpty() {
		notes = append(notes, fmt.Sprintf("CPUs %v are reserved, but are absent or offline", cpus))
	}
	return append(notes, p.memory.Ignored()...)
}

// NodesOf returns the NUMA nodes on which a pod holds anything. A device's own memory does not count.
func (p *Planner) NodesOf(pod *ledger.Pod) topology.Set {
	nodes := p.layout.NodesOf(pod.CPUs())
	for _, a := range pod.Assignments() {
		nodes = nodes.Union(a.Mems)
		for _, grant := range a.Devices {
			for _, device := range grant.Devices {
				nodes = nodes.Union(p.layout.WithoutOwnMemory(device.Nodes))
			}
		}
	}
	return nodes
}
