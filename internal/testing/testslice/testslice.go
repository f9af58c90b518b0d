// Package testslice makes ResourceSlices with the attributes that NVIDIA's DRA driver and DRANET publish.
package testslice

import (
	"fmt"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/topology"
)

// Each driver has a DeviceClass of its own name. That of the GPUs also stands for the extended resource.
const (
	GPUDriver   = "gpu.nvidia.com"
	NICDriver   = "dra.net"
	GPUResource = "nvidia.com/gpu"
)

// A Board has up to 16 slots, spread evenly over its NUMA nodes. Each is a PCIe root with a GPU and a NIC.
type Board struct {
	NUMANodes, Slots int
	// SaysNUMANode is for NVIDIA's driver after v0.4.1. Before, it gave only a GPU's PCI address and root.
	SaysNUMANode bool
}

type attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute

func root(slot int) string { return fmt.Sprintf("pci0000:%x0", slot) }

func gpuAddress(slot int) string { return fmt.Sprintf("0000:%x1:00.0", slot) }

func nicAddress(slot int) string { return fmt.Sprintf("0000:%x2:00.0", slot) }

// NUMANodeOf returns the NUMA node of a slot.
func (b Board) NUMANodeOf(slot int) int { return slot * b.NUMANodes / b.Slots }

// SlotOf takes the name of a GPU or of a NIC. It returns -1 for any other.
func (b Board) SlotOf(device string) int {
	for slot := range b.Slots {
		if device == b.gpu(slot).Name || device == b.nic(slot).Name {
			return slot
		}
	}
	return -1
}

// PCI returns the devices as sysfs has them.
func (b Board) PCI() (devices []topology.PCIDevice) {
	const network, display = 2, 3
	for slot := range b.Slots {
		path := func(port int, address string) topology.PCIPath {
			return topology.PCIPath(fmt.Sprintf("%s/0000:%x0:0%d.0/%s", root(slot), slot, port, address))
		}
		devices = append(devices,
			topology.PCIDevice{Path: path(1, gpuAddress(slot)), Node: b.NUMANodeOf(slot), Class: display},
			topology.PCIDevice{Path: path(2, nicAddress(slot)), Node: b.NUMANodeOf(slot), Class: network})
	}
	return devices
}

// GPUs are named gpu-0, gpu-1 and so on, by their slots.
func (b Board) GPUs(node string) *resourceapi.ResourceSlice {
	slice := newSlice(GPUDriver, node)
	for slot := range b.Slots {
		slice.Spec.Devices = append(slice.Spec.Devices, b.gpu(slot))
	}
	return slice
}

// NICs lists the last slot's first, so that the first free GPU and the first free NIC are far apart.
func (b Board) NICs(node string) *resourceapi.ResourceSlice {
	slice := newSlice(NICDriver, node)
	for slot := b.Slots - 1; slot >= 0; slot-- {
		slice.Spec.Devices = append(slice.Spec.Devices, b.nic(slot))
	}
	return slice
}

func newSlice(driver, node string) *resourceapi.ResourceSlice {
	return &resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: node + "-" + driver},
		Spec: resourceapi.ResourceSliceSpec{
			Driver:   driver,
			NodeName: &node,
			Pool:     resourceapi.ResourcePool{Name: node, Generation: 1, ResourceSliceCount: 1},
		},
	}
}

func (b Board) gpu(slot int) resourceapi.Device {
	device := resourceapi.Device{
		Name: fmt.Sprint("gpu-", slot),
		Attributes: attributes{
			"type":                            {StringValue: new("gpu")},
			"uuid":                            {StringValue: new(fmt.Sprintf("GPU-00000000-0000-0000-0000-%012d", slot))},
			"productName":                     {StringValue: new("NVIDIA H100 80GB HBM3")},
			"resource.kubernetes.io/pciBusID": {StringValue: new(gpuAddress(slot))},
			"resource.kubernetes.io/pcieRoot": {StringValue: new(root(slot))},
		},
		Capacity: map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"memory": {Value: resource.MustParse("80Gi")}},
	}
	if b.SaysNUMANode {
		node := int64(b.NUMANodeOf(slot))
		device.Attributes["resource.kubernetes.io/numaNode"] = resourceapi.DeviceAttribute{IntValue: &node}
	}
	return device
}

func (b Board) nic(slot int) resourceapi.Device {
	return resourceapi.Device{
		Name: "pci-" + strings.NewReplacer(":", "-", ".", "-").Replace(nicAddress(slot)),
		Attributes: attributes{
			"dra.net/ifName":                  {StringValue: new(fmt.Sprint("eth", slot))},
			"dra.net/rdma":                    {BoolValue: new(true)},
			"dra.net/numaNode":                {IntValue: new(int64(b.NUMANodeOf(slot)))},
			"dra.net/pciAddress":              {StringValue: new(nicAddress(slot))},
			"resource.kubernetes.io/pcieRoot": {StringValue: new(root(slot))},
		},
	}
}

// DeviceClasses returns those of the two drivers.
func DeviceClasses() []*resourceapi.DeviceClass {
	newClass := func(driver, expression string) *resourceapi.DeviceClass {
		return &resourceapi.DeviceClass{
			ObjectMeta: metav1.ObjectMeta{Name: driver},
			Spec:       resourceapi.DeviceClassSpec{Selectors: Selecting(expression)},
		}
	}
	gpus := newClass(GPUDriver, `device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'`)
	gpus.Spec.ExtendedResourceName = new(GPUResource)
	return []*resourceapi.DeviceClass{gpus, newClass(NICDriver, `device.driver == 'dra.net'`)}
}

// Selecting takes a CEL expression.
func Selecting(expression string) []resourceapi.DeviceSelector {
	return []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: expression}}}
}

// Asking returns a claim's spec with one request, for so many devices of a driver.
func Asking(driver string, count int64) resourceapi.ResourceClaimSpec {
	exactly := &resourceapi.ExactDeviceRequest{
		DeviceClassName: driver,
		AllocationMode:  resourceapi.DeviceAllocationModeExactCount,
		Count:           count,
	}
	requests := []resourceapi.DeviceRequest{{Name: "device", Exactly: exactly}}
	return resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: requests}}
}
