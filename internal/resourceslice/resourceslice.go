// Package resourceslice reads where DRA drivers say that their devices are.
package resourceslice

import (
	"cmp"
	"path"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/apiskew"
	"github.com/berth/berth/topology"
)

// The attributes that say where a device is, the standard names first. DRANET and the SR-IOV driver use dra.net's.
var (
	nodeAttributes    = []resourceapi.QualifiedName{"resource.kubernetes.io/numaNode", "dra.net/numaNode"}
	rootAttributes    = []resourceapi.QualifiedName{"resource.kubernetes.io/pcieRoot"}
	addressAttributes = []resourceapi.QualifiedName{"resource.kubernetes.io/pciBusID", "dra.net/pciAddress"}
)

// A Key names a device.
type Key struct{ Driver, Pool, Device string }

// Compare orders keys by driver, pool and device.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Driver, other.Driver), cmp.Compare(k.Pool, other.Pool), cmp.Compare(k.Device, other.Device))
}

// A Place is where a device is. The zero value means that its driver does not say.
type Place struct {
	nodes cpuset.CPUSet
	pci   topology.PCIPath
	// generation is that of its pool.
	generation int64
}

// Places are those of the devices that have been added.
type Places map[Key]Place

// Add keeps, for each device, what the newest generation of its pool says.
func (p Places) Add(slice *resourceapi.ResourceSlice) {
	spec := &slice.Spec
	for i := range spec.Devices {
		device := &spec.Devices[i]
		key := Key{Driver: spec.Driver, Pool: spec.Pool.Name, Device: device.Name}
		if known, listed := p[key]; listed && known.generation > spec.Pool.Generation {
			continue
		}
		pci := path.Join(text(device, rootAttributes), text(device, addressAttributes))
		p[key] = Place{nodes: nodesOf(device), pci: topology.PCIPath(pci), generation: spec.Pool.Generation}
	}
}

// Device describes a device that a container has from a claim. One that has not been added has no nodes and no path.
func (p Places) Device(key Key, claim, container string) topology.OutsideDevice {
	return topology.OutsideDevice{
		Container: container,
		Name:      "claim " + claim,
		ID:        key.Device,
		Nodes:     p[key].nodes,
		PCI:       p[key].pci,
		Claim:     claim,
		Driver:    key.Driver,
		Pool:      key.Pool,
	}
}

// nodesOf takes the first of a list of nodes, to which the device is attached. The SR-IOV driver has -1 for "unknown".
func nodesOf(device *resourceapi.Device) cpuset.CPUSet {
	for _, name := range nodeAttributes {
		attribute, published := device.Attributes[name]
		if !published {
			continue
		}
		node := int64(-1)
		if attribute.IntValue != nil {
			node = *attribute.IntValue
		} else if nodes := apiskew.IntValues(attribute); len(nodes) > 0 {
			node = nodes[0]
		}
		if node >= 0 && node < topology.MaxNodes {
			return cpuset.New(int(node))
		}
	}
	return cpuset.CPUSet{}
}

// text returns the first of the attributes that the device has as a string.
func text(device *resourceapi.Device, names []resourceapi.QualifiedName) string {
	for _, name := range names {
		if value := device.Attributes[name].StringValue; value != nil {
			return *value
		}
	}
	return ""
}
