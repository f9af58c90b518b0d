package ledger

import (
	"iter"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/topology"
)

// Pod is a pod's entry in the ledger. The JSON names are the checkpoint's format.
type Pod struct {
	UID       types.UID `json:"uid"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Priority  int32     `json:"priority,omitempty"`
	// Order is higher for a later admission. The store sets it.
	Order uint64 `json:"order"`
	// Containers are in the order in which they start: init containers and sidecars, then the apps.
	Containers []Container `json:"containers,omitempty"`
	// PodLevel is set if the pod has pod-level resources.
	PodLevel *PodLevel `json:"podLevel,omitempty"`
	// Within is the NUMA node that the host selected for the whole pod, if it did.
	Within topology.Set `json:"within,omitempty"`
	// Partial is set for an imported or a damaged pod. Read it through [Pod.Standing].
	Partial bool `json:"partial,omitempty"`
	// Unpinned is set while the pod lacks CPUs or memory that a repair took. Each later repair tries to give them back.
	Unpinned bool `json:"unpinned,omitempty"`
	// Class is its policy as that was at its admission, or nil if it has the node's.
	Class *class.Class `json:"class,omitempty"`
	// NamedClass is what its manifest's annotation says. Only an admission reads it.
	NamedClass string `json:"-"`
	// Labels are its manifest's, by which a class may select it. Only an admission reads them.
	Labels labels.Set `json:"-"`
	// Hint is what its manifest's berth/place says. Only an admission reads it.
	Hint string `json:"-"`
	// HintOutcome is what its admission did with that hint. It is empty if the pod had none.
	HintOutcome HintOutcome `json:"hint,omitempty"`
	// Released is set for a terminating pod on a node that has no host. Otherwise nothing would say after a restart
	// that the pod is gone.
	Released bool `json:"released,omitempty"`

	life life
}

// HintOutcome says whether an admission followed a pod's hint, or why it did not.
type HintOutcome string

// The outcomes of a hint.
const (
	HintFollowed HintOutcome = "followed"
	// HintOtherDevices: a hinted device was taken, so the pod has other devices of the same NUMA nodes.
	HintOtherDevices HintOutcome = "other-devices"
	// HintsOff: the node does not follow hints.
	HintsOff HintOutcome = "off"
	// HintForOtherPod: it names another UID, as in a copy of a pod.
	HintForOtherPod HintOutcome = "other-pod"
	HintMalformed   HintOutcome = "malformed"
	// HintUnavailable: the place was taken, or the pod's policy forbids it.
	HintUnavailable HintOutcome = "unavailable"
)

// Kind says when a container runs.
type Kind string

// The kinds of container.
const (
	App     Kind = "app"
	Sidecar Kind = "sidecar" // runs beside everything after it
	Init    Kind = "init"    // runs beside earlier sidecars only
	Unknown Kind = "unknown" // in a partial pod
)

// Container is what a container asks for, and what it was given.
type Container struct {
	Name       string          `json:"name"`
	Kind       Kind            `json:"kind"`
	Claims     []ClaimRef      `json:"claims,omitempty"`
	Outside    []OutsideDevice `json:"outside,omitempty"`
	Demand     Demand          `json:"demand,omitzero"`
	Assignment `json:"holds,omitzero"`
	// LocalMilliCPUs is its request for CPU, if its class keeps it on the shared CPUs of its own NUMA nodes.
	// It is no part of the demand, since nothing is held for it.
	LocalMilliCPUs int64 `json:"localMilliCPUs,omitempty"`

	// wholeCPUs is the whole part of a manifest's request for a fraction, if it is Guaranteed.
	wholeCPUs int
	// milliCPUs is a manifest's request for CPU.
	milliCPUs int64
}

// PodLevel is what a pod asks for as a whole. If it was given that, its containers' CPUs and memory
// are parts of it.
type PodLevel struct {
	Demand     Demand `json:"demand,omitzero"`
	Assignment `json:"holds,omitzero"`

	// wholeCPUs is the whole part of a manifest's request for a fraction, if it is Guaranteed.
	wholeCPUs int
}

// Assignment is a place on the machine. An empty set means that nothing is pinned.
type Assignment struct {
	// Nodes are the NUMA nodes that the rest was aligned on. If best-effort could not align it, they are its CPUs'.
	Nodes topology.Set `json:"nodes,omitempty"`
	// CPUs are exclusive.
	CPUs topology.Set `json:"cpus,omitempty"`
	// Mems are the NUMA nodes that supply the demanded memory.
	Mems topology.Set `json:"mems,omitempty"`
	// Shares, if set, has that memory counted on each of those nodes by itself. See [Assignment.AppendBlocks].
	Shares  []Share       `json:"shares,omitempty"`
	Devices []DeviceGrant `json:"devices,omitempty"`
	// Growth lists those of the CPUs that each resize has added, oldest first.
	Growth  []topology.Set `json:"growth,omitempty"`
	Leaving Leaving        `json:"leaving,omitzero"`
}

// DropCPUs leaves the assignment without CPUs of its own.
func (a *Assignment) DropCPUs() { a.CPUs, a.Growth, a.Leaving.CPUs = nil, nil, nil }

// DropMemory leaves its memory unpinned.
func (a *Assignment) DropMemory() {
	a.Mems = nil
	a.Shares = nil
	a.Leaving.Memory = nil
}

// String returns namespace/name, or the UID if the name is not known.
func (p *Pod) String() string {
	if p.Name == "" {
		return clip.Name(string(p.UID))
	}
	return clip.Name(p.Namespace) + "/" + clip.Name(p.Name)
}

// Clone returns a copy whose containers, device grants and pod-level entry may be changed.
// Sets and lists within those are still shared: replace them, do not edit them.
func (p *Pod) Clone() *Pod {
	clone := *p
	clone.Containers = slices.Clone(p.Containers)
	for i := range clone.Containers {
		clone.Containers[i].Devices = slices.Clone(p.Containers[i].Devices)
	}
	if p.PodLevel != nil {
		clone.PodLevel = new(*p.PodLevel)
	}
	return &clone
}

// Assignments returns the pod's own assignment, if it has pod-level resources, then its containers'.
func (p *Pod) Assignments() (all []*Assignment) {
	if p.PodLevel != nil {
		all = append(all, &p.PodLevel.Assignment)
	}
	for i := range p.Containers {
		all = append(all, &p.Containers[i].Assignment)
	}
	return all
}

// Stripped returns a clone in which strip has taken something from each assignment.
func (p *Pod) Stripped(strip func(*Assignment)) *Pod {
	p = p.Clone()
	for _, a := range p.Assignments() {
		strip(a)
	}
	return p
}

// Container returns the container of that name, or nil.
func (p *Pod) Container(name string) *Container {
	for i := range p.Containers {
		if p.Containers[i].Name == name {
			return &p.Containers[i]
		}
	}
	return nil
}

// InitsLast yields the containers' indexes in the order in which they choose: sidecars and apps, then
// the plain init containers, which reuse what those hold.
func (p *Pod) InitsLast() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, inits := range [...]bool{false, true} {
			for i := range p.Containers {
				if (p.Containers[i].Kind == Init) == inits && !yield(i) {
					return
				}
			}
		}
	}
}

// RunTogether reports whether two containers, given by index, can run at the same time.
func (p *Pod) RunTogether(i, j int) bool {
	first, second := &p.Containers[min(i, j)], &p.Containers[max(i, j)]
	return i != j && first.Kind != Init && (first.Kind != Unknown || !first.CPUs.Intersects(second.CPUs))
}

// SameDemands reports whether q has the same containers as p, and asks for the same.
func (p *Pod) SameDemands(q *Pod) bool {
	if (p.PodLevel == nil) != (q.PodLevel == nil) || p.PodLevel != nil && !p.PodLevel.Demand.Equal(q.PodLevel.Demand) {
		return false
	}
	return slices.EqualFunc(p.Containers, q.Containers, func(a, b Container) bool {
		return a.Name == b.Name && a.Kind == b.Kind && a.Demand.Equal(b.Demand)
	})
}

// CPUs returns all the CPUs that the pod holds, with those that it is leaving.
func (p *Pod) CPUs() (cpus topology.Set) {
	if p.PodLevel != nil {
		cpus = p.PodLevel.CPUs
	}
	for i := range p.Containers {
		cpus = cpus.Union(p.Containers[i].CPUs).Union(p.Containers[i].Leaving.CPUs)
	}
	return cpus
}

// Pool returns the CPUs of the pod's own shared pool, as the container at index i sees it: the pod's
// allocation without the slices of the containers beside it. It is empty without such an allocation.
func (p *Pod) Pool(i int) (cpus topology.Set) {
	if p.PodLevel != nil {
		cpus = p.PodLevel.CPUs
	}
	for j := range p.Containers {
		if p.Containers[j].Kind != Init && p.RunTogether(i, j) {
			cpus = cpus.Minus(p.Containers[j].CPUs)
		}
	}
	return cpus
}

// PoolMemory is Pool for the memory of a pod that has pod-level resources.
func (p *Pod) PoolMemory(i int) Amounts {
	amounts := p.PodLevel.Demand.Memory
	for j, other := range p.Containers {
		if other.Kind != Init && p.RunTogether(i, j) {
			amounts = amounts.Minus(other.Demand.Memory)
		}
	}
	return amounts
}

// HoldsNothing reports whether the pod has no CPUs, memory or devices of its own.
func (p *Pod) HoldsNothing() bool {
	return p.CPUs().IsEmpty() && len(p.Memory()) == 0 && !p.HasDevices()
}

// Block is memory on one set of NUMA nodes.
type Block struct {
	Nodes   topology.Set
	Amounts Amounts
}

// Memory returns the memory that the pod holds: on each set of nodes, the most it needs at any one time.
func (p *Pod) Memory() []Block {
	return p.appendMemory(make([]Block, 0, 2)) // inlined, this stays on the caller's stack
}

func (p *Pod) appendMemory(blocks []Block) []Block {
	if p.PodLevel != nil && !p.PodLevel.Mems.IsEmpty() {
		var leaving Amounts
		for i := range p.Containers {
			leaving = leaving.Max(p.Containers[i].Leaving.Memory)
		}
		return p.PodLevel.AppendBlocks(blocks, p.PodLevel.Demand.Memory.Plus(leaving))
	}
	running := make([]Amounts, 0, 2) // in each block, what the sidecars and apps so far hold
	for i := range p.Containers {
		c := &p.Containers[i]
		if c.Mems.IsEmpty() {
			continue
		}
		for _, own := range c.AppendBlocks(make([]Block, 0, 2), c.Demand.Memory.Plus(c.Leaving.Memory)) {
			at := slices.IndexFunc(blocks, func(b Block) bool { return b.Nodes.Equal(own.Nodes) })
			if at < 0 {
				at = len(blocks)
				blocks = append(blocks, Block{Nodes: own.Nodes})
				running = append(running, nil)
			}
			now := running[at].Plus(own.Amounts)
			blocks[at].Amounts = blocks[at].Amounts.Max(now)
			if c.Kind != Init {
				running[at] = now
			}
		}
	}
	return blocks
}

// HasDevices reports whether the pod holds any device.
func (p *Pod) HasDevices() bool {
	return slices.ContainsFunc(p.Containers, func(c Container) bool { return len(c.Devices) > 0 })
}

// Devices returns the devices of a resource that the pod holds. A device that an init container reuses
// is there more than once.
func (p *Pod) Devices(resource v1.ResourceName) (devices []Device) {
	for i := range p.Containers {
		if grant := p.Containers[i].Grant(resource); grant != nil {
			devices = append(devices, grant.Devices...)
		}
	}
	return devices
}

// Grant returns the devices of a resource, or nil.
func (a *Assignment) Grant(resource v1.ResourceName) *DeviceGrant {
	for i := range a.Devices {
		if a.Devices[i].Resource == resource {
			return &a.Devices[i]
		}
	}
	return nil
}
