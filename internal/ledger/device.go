package ledger

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/topology"
)

// Device is one unit of an extended resource.
type Device struct {
	ID string `json:"id"`
	// Nodes is empty for a device without topology.
	Nodes topology.Set `json:"nodes,omitempty"`
	// Inferred are those of the nodes that its plugin has not named: the node of a GPU's own memory, or the node
	// with CPUs that is nearest to that.
	Inferred topology.Set `json:"inferred,omitempty"`
	// PCI is empty if its path could not be found.
	PCI topology.PCIPath `json:"pci,omitempty"`
}

// NamedNodes returns the NUMA nodes that the device's plugin has named.
func (d Device) NamedNodes() topology.Set { return d.Nodes.Minus(d.Inferred) }

// Infer adds the node of the device's own memory, which may be empty, and the nodes that the device is local to.
func (d *Device) Infer(layout *topology.Layout, ownMemory topology.Set) {
	named := d.NamedNodes()
	d.Nodes = layout.LocalTo(named.Union(ownMemory), d.PCI)
	d.Inferred = d.Nodes.Minus(named)
}

// UnknownBoot is the BootID of a grant whose reply is missing, or may be from an earlier boot.
const UnknownBoot = "unknown"

// DeviceGrant is a container's devices of one resource.
type DeviceGrant struct {
	Resource v1.ResourceName `json:"resource"`
	Devices  []Device        `json:"devices"`
	// Access is the plugin's reply to Allocate. It holds only during the boot in which it was given.
	Access DeviceAccess `json:"access,omitzero"`
	BootID string       `json:"bootID,omitempty"`
	// PreStart is set if the plugin wants a call before each start of the container.
	PreStart bool `json:"preStart,omitempty"`
}

// IDs returns the devices' ids.
func (g *DeviceGrant) IDs() []string {
	ids := make([]string, len(g.Devices))
	for i, device := range g.Devices {
		ids[i] = device.ID
	}
	return ids
}

// DeviceAccess is what a container needs in order to use its devices.
type DeviceAccess struct {
	Env         []KeyValue   `json:"env,omitempty"`
	Mounts      []Mount      `json:"mounts,omitempty"`
	DeviceNodes []DeviceNode `json:"deviceNodes,omitempty"`
	Annotations []KeyValue   `json:"annotations,omitempty"`
	// CDIDevices are fully qualified names, such as vendor.com/gpu=0.
	CDIDevices []string `json:"cdiDevices,omitempty"`
}

// Access merges the replies for all the devices. Of entries for one name or path, the first stays.
func (a *Assignment) Access() (all DeviceAccess) {
	for _, grant := range a.Devices {
		all.Env = appendNew(all.Env, grant.Access.Env, func(v KeyValue) string { return v.Key })
		all.Mounts = appendNew(all.Mounts, grant.Access.Mounts, func(m Mount) string { return m.ContainerPath })
		all.DeviceNodes = appendNew(all.DeviceNodes, grant.Access.DeviceNodes, func(d DeviceNode) string { return d.ContainerPath })
		all.Annotations = appendNew(all.Annotations, grant.Access.Annotations, func(v KeyValue) string { return v.Key })
		all.CDIDevices = appendNew(all.CDIDevices, grant.Access.CDIDevices, func(name string) string { return name })
	}
	return all
}

func appendNew[T comparable](list, more []T, key func(T) string) []T {
	seen := make(map[string]bool, len(list)+len(more))
	return slices.DeleteFunc(slices.Concat(list, more), func(entry T) bool {
		repeated := seen[key(entry)]
		seen[key(entry)] = true
		return repeated
	})
}

// KeyValue is an environment variable or an annotation.
type KeyValue struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// Mount is a host path to mount in a container.
type Mount struct {
	ContainerPath string `json:"containerPath"`
	HostPath      string `json:"hostPath"`
	ReadOnly      bool   `json:"readOnly,omitempty"`
}

// DeviceNode is a device file to create in a container.
type DeviceNode struct {
	ContainerPath string `json:"containerPath"`
	HostPath      string `json:"hostPath"`
	// Permissions are the cgroup's: any of r, w and m.
	Permissions string `json:"permissions"`
}
