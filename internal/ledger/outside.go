package ledger

import (
	"slices"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/topology"
)

// OutsideDevice is a device that Berth does not give out, and with which a container is aligned.
type OutsideDevice struct {
	// Name is for refusals. Devices of one name are aligned as one resource.
	Name string `json:"name"`
	// ID is what its device plugin or its DRA driver calls it. It may be empty.
	ID string `json:"id,omitempty"`
	// Nodes are the NUMA nodes to which it is local. Any one of them will do.
	Nodes topology.Set `json:"nodes,omitempty"`
	// PCI is as much of its path as is known.
	PCI topology.PCIPath `json:"pci,omitempty"`

	// Claim, Driver and Pool are set for a device of a ResourceClaim.
	Claim  string `json:"claim,omitempty"`
	Driver string `json:"driver,omitempty"`
	Pool   string `json:"pool,omitempty"`
	// Preferred is set if the container is aligned with the device only where there is room.
	Preferred bool `json:"preferred,omitempty"`
	// Uncertain is set if the device may be another container's.
	Uncertain bool `json:"uncertain,omitempty"`
}

// NewOutsideDevice leaves out impossible nodes, such as the kernel's -1 for "unknown", which plugins pass on.
func NewOutsideDevice(device topology.OutsideDevice) OutsideDevice {
	var nodes topology.Set
	for _, id := range device.Nodes.UnsortedList() {
		if id >= 0 && id < topology.MaxNodes {
			bitset.Add(&nodes, id)
		}
	}
	return OutsideDevice{
		Name:      device.Name,
		ID:        device.ID,
		Nodes:     nodes,
		PCI:       device.PCI,
		Claim:     device.Claim,
		Driver:    device.Driver,
		Pool:      device.Pool,
		Uncertain: device.Uncertain,
	}
}

// IsLocated reports whether anything is known of where the device is.
func (d OutsideDevice) IsLocated() bool { return !d.Nodes.IsEmpty() || d.PCI != "" }

// Locate completes the device's path and nodes with what is known of the machine.
func (d *OutsideDevice) Locate(layout *topology.Layout) {
	found := layout.LocatePCI(d.PCI)
	d.PCI = found.Path
	if d.Nodes.IsEmpty() {
		d.Nodes = topology.NewSet(found.Node)
	}
	d.Nodes = layout.LocalTo(d.Nodes, d.PCI)
}

// RequiredOutside returns the container's outside devices that are located, and are more than a preference.
func (c *Container) RequiredOutside() []OutsideDevice {
	return slices.DeleteFunc(slices.Clone(c.Outside), func(d OutsideDevice) bool { return d.Preferred || !d.IsLocated() })
}

// WithOutside returns a clone in which change has been applied to each outside device.
func (p *Pod) WithOutside(change func(*OutsideDevice)) *Pod {
	p = p.Clone()
	for i := range p.Containers {
		c := &p.Containers[i]
		c.Outside = slices.Clone(c.Outside)
		for k := range c.Outside {
			change(&c.Outside[k])
		}
	}
	return p
}

// HasOutside reports whether any of the pod's outside devices matches.
func (p *Pod) HasOutside(matches func(OutsideDevice) bool) bool {
	for i := range p.Containers {
		if slices.ContainsFunc(p.Containers[i].Outside, matches) {
			return true
		}
	}
	return false
}

// DeviceNodes returns the NUMA nodes of all the container's devices, with the outside ones.
func (c *Container) DeviceNodes() (nodes topology.Set) {
	for _, device := range c.Outside {
		nodes = nodes.Union(device.Nodes)
	}
	for _, grant := range c.Devices {
		for _, device := range grant.Devices {
			nodes = nodes.Union(device.Nodes)
		}
	}
	return nodes
}

// MemsOf returns the NUMA nodes whose memory a container of the pod may use, or nothing if that is not limited.
// They are those of its pinned memory, and its devices' own, which is not counted.
func (a Allocatable) MemsOf(pod *Pod, c *Container) topology.Set {
	mems := pod.pinnedMems(c)
	if mems.IsEmpty() {
		return nil
	}
	return mems.Union(a.MemoryOnlyNodes().Intersect(c.DeviceNodes()))
}

// pinnedMems returns the nodes of a container's own memory, or else those of its pod's.
func (p *Pod) pinnedMems(c *Container) topology.Set {
	if c.Mems.IsEmpty() && p.PodLevel != nil {
		return p.PodLevel.Mems
	}
	return c.Mems
}

// MemoryOnlyNodes returns the NUMA nodes that have memory and no CPUs. A device that names one has that memory.
func (a Allocatable) MemoryOnlyNodes() topology.Set {
	if a.Layout == nil {
		return nil
	}
	return a.Layout.NodesWithoutCPUs().Intersect(a.MemoryNodes)
}
