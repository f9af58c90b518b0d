// Package placement plans a whole pod with the CPU, memory and device managers. A plan is a pure
// function of the machine, a snapshot and the pod.
package placement

import (
	"errors"
	"fmt"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// Config is the part of the node's configuration that decides places.
type Config struct {
	Machine   *topology.Machine
	CPU       cpumanager.Config
	Memory    memorymanager.Config
	Alignment topology.Alignment
	PodLevel  bool
}

// Planner is immutable, and safe for concurrent use.
type Planner struct {
	machine   *topology.Machine
	layout    *topology.Layout
	alignment topology.Alignment
	podLevel  bool
	cpu       *cpumanager.Manager
	memory    *memorymanager.Manager
	devices   *devicemanager.Manager
	// steps, in a preemption's own copy, adds up the work of its plans.
	steps *int
}

// New returns a planner, or an error that starts with the field at fault.
func New(config Config) (*Planner, error) {
	if err := config.Machine.Validate(); err != nil {
		return nil, fmt.Errorf("Machine: %w", err)
	}
	if err := config.Alignment.Validate(); err != nil {
		return nil, fmt.Errorf("Alignment.%w", err)
	}
	if config.CPU.Options.AlignBySocket && config.Alignment.Policy == topology.PolicySingleNUMANode {
		return nil, errors.New("CPU.Options: align-by-socket aligns on several NUMA nodes, which the policy single-numa-node forbids")
	}
	p := &Planner{
		machine: config.Machine, layout: topology.NewLayout(config.Machine), alignment: config.Alignment, podLevel: config.PodLevel,
		devices: devicemanager.New(config.Machine),
	}
	if p.alignment.Policy == "" || p.alignment.Policy == topology.PolicyNone {
		p.alignment = topology.Alignment{Policy: topology.PolicyNone}
	}
	var err error
	if p.cpu, err = cpumanager.New(config.Machine, config.CPU); err != nil {
		return nil, fmt.Errorf("CPU.%w", err)
	}
	if p.memory, err = memorymanager.New(config.Machine, config.Memory); err != nil {
		return nil, fmt.Errorf("Memory.%w", err)
	}
	return p, nil
}

// Allocatable returns what plans draw on.
func (p *Planner) Allocatable() state.Allocatable {
	return state.Allocatable{
		Machine: p.machine, Nodes: p.layout.Nodes(), MemoryNodes: p.memory.Mems(p.layout.Nodes()), Online: bitset.FromCPUSet(p.machine.CPUs),
		StaticCPUs: p.cpu.Static(), CPUs: p.cpu.Allocatable(), SharedPool: p.cpu.SharedPool(), Memory: p.memory.Allocatable(),
	}
}

// Ignored describes the reservations of what the machine lacks.
func (p *Planner) Ignored() (notes []string) {
	if cpus := p.cpu.Ignored(); !cpus.IsEmpty() {
		notes = append(notes, fmt.Sprintf("CPUs %v are reserved, but are absent or offline", cpus))
	}
	return append(notes, p.memory.Ignored()...)
}

// Plan returns a copy of the request with its places filled in, or a *state.Refusal.
func (p *Planner) Plan(s *state.Snapshot, request *state.Pod) (*state.Pod, error) {
	pod, refusal := p.plan(s, s.Usage(), request)
	if refusal != nil {
		p.blamePassingPods(refusal, s, request)
		return nil, refusal
	}
	// Only now is it known that a missing plugin is the one obstacle.
	if refusal := missingPlugin(s.Usage(), request); refusal != nil {
		return nil, refusal
	}
	if s.Incomplete() && !pod.HoldsNothing() {
		return nil, awaitsAdoption(pod)
	}
	return pod, nil
}

// plan needs the snapshot only to explain a refusal. With nil, it does not.
func (p *Planner) plan(s *state.Snapshot, usage state.Usage, request *state.Pod) (*state.Pod, *state.Refusal) {
	if !request.Within.IsEmpty() {
		return p.planWithin(s, usage, request)
	}
	return p.planByPolicy(s, usage, request)
}

func (p *Planner) planByPolicy(s *state.Snapshot, usage state.Usage, request *state.Pod) (*state.Pod, *state.Refusal) {
	pod, refusal := p.newAttempt(s, usage, request, p.alignment.Policy).run()
	if refusal != nil && p.cpu.AlignsBySocket() && len(request.Containers) > 1 {
		again := p.newAttempt(s, usage, request, p.alignment.Policy)
		again.socketWide = true
		if pod, _ := again.run(); pod != nil {
			return pod, nil
		}
	}
	if refusal != nil && p.alignment.Policy == topology.PolicyBestEffort {
		return p.newAttempt(s, usage, request, topology.PolicyNone).run()
	}
	return pod, refusal
}

func (p *Planner) strict() bool {
	return p.alignment.Policy == topology.PolicyRestricted || p.alignment.Policy == topology.PolicySingleNUMANode
}

// effective returns the part of a demand that this node acts on.
func (p *Planner) effective(d state.Demand, usage state.Usage) state.Demand {
	if !p.cpu.Static() {
		d.CPUs = 0
	}
	if !p.memory.Static() {
		d.Memory = nil
	}
	requested := d.Devices
	d.Devices = nil
	for _, request := range requested {
		if pool, offered := usage.Pool(request.Resource); offered && pool.Connected() {
			d.Devices = append(d.Devices, request)
		}
	}
	return d
}
