// Package messages turns what the ledger holds into the messages of the podresources API and of Berth's own.
package messages

import (
	"slices"

	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/kubelet/pkg/apis/podresources/v1alpha1"

	"github.com/berth/berth/internal/apiskew"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// Pod returns a pod of the snapshot as List shows it. It leaves out plain init containers, as the kubelet does.
func Pod(s *ledger.Snapshot, pod *ledger.Pod) *api.PodResources {
	out := &api.PodResources{Name: pod.Name, Namespace: pod.Namespace}
	if whole := pod.PodLevel; whole != nil {
		own := &api.ContainerResources{CpuIds: cpuIDs(whole.CPUs), Memory: describeMemory(whole.Demand.Memory, whole.Mems)}
		apiskew.AddPodLevel(out, own)
	}
	for i := range pod.Containers {
		c := &pod.Containers[i]
		if c.Kind == ledger.Init {
			continue
		}
		container := &api.ContainerResources{Name: c.Name, CpuIds: cpuIDs(c.CPUs), Memory: describeMemory(c.Demand.Memory, c.Mems)}
		for _, grant := range c.Devices {
			for _, device := range grant.Devices {
				container.Devices = appendDevice(container.Devices, grant.Resource, device)
			}
		}
		container.DynamicResources = describeClaims(s, pod, c)
		if container.DynamicResources == nil {
			container.DynamicResources = describeOutsideClaims(pod, c)
		}
		out.Containers = append(out.Containers, container)
	}
	return out
}

// Pool returns what a container has of its pod's own CPUs and memory, if it has none to itself. It may return nil.
func Pool(pod *ledger.Pod, container string) *api.ContainerResources {
	i := slices.IndexFunc(pod.Containers, func(c ledger.Container) bool { return c.Name == container })
	if i < 0 || pod.PodLevel == nil {
		return nil
	}
	return &api.ContainerResources{
		CpuIds: cpuIDs(pod.Pool(i)),
		Memory: describeMemory(pod.PoolMemory(i), pod.PodLevel.Mems),
	}
}

// describeOutsideClaims is for the claims that the node has not prepared itself, as beside a stock kubelet.
func describeOutsideClaims(pod *ledger.Pod, c *ledger.Container) (out []*api.DynamicResource) {
	for _, device := range c.Outside {
		if device.Claim == "" {
			continue
		}
		at := slices.IndexFunc(out, func(r *api.DynamicResource) bool { return r.GetClaimName() == device.Claim })
		if at < 0 {
			at = len(out)
			out = append(out, &api.DynamicResource{ClaimName: device.Claim, ClaimNamespace: pod.Namespace})
		}
		described := &api.ClaimResource{DriverName: device.Driver, PoolName: device.Pool, DeviceName: device.ID}
		out[at].ClaimResources = append(out[at].ClaimResources, described)
	}
	return out
}

// describeClaims lists each claim once, with the devices that the container has of it.
func describeClaims(s *ledger.Snapshot, pod *ledger.Pod, c *ledger.Container) (out []*api.DynamicResource) {
	for _, ref := range c.Claims {
		claim := s.ClaimFor(pod.UID, ref)
		if claim == nil {
			continue
		}
		at := slices.IndexFunc(out, func(r *api.DynamicResource) bool { return r.GetClaimName() == claim.Name })
		if at < 0 {
			at, out = len(out), append(out, &api.DynamicResource{ClaimName: claim.Name, ClaimNamespace: claim.Namespace})
		}
		for _, device := range claim.Devices(ref.Request) {
			described := &api.ClaimResource{DriverName: device.Driver, PoolName: device.Pool, DeviceName: device.Name}
			if device.ShareID != "" {
				described.ShareId = &device.ShareID
			}
			for _, name := range device.CDIDevices {
				described.CdiDevices = append(described.CdiDevices, &api.CDIDevice{Name: name})
			}
			if !slices.ContainsFunc(out[at].GetClaimResources(), func(r *api.ClaimResource) bool { return proto.Equal(r, described) }) {
				out[at].ClaimResources = append(out[at].ClaimResources, described)
			}
		}
	}
	return out
}

// PodV1alpha1 is Pod for the older API, which has only devices.
func PodV1alpha1(pod *ledger.Pod) *v1alpha1.PodResources {
	out := &v1alpha1.PodResources{Name: pod.Name, Namespace: pod.Namespace}
	for i := range pod.Containers {
		if c := &pod.Containers[i]; c.Kind != ledger.Init {
			container := &v1alpha1.ContainerResources{Name: c.Name}
			for _, grant := range c.Devices {
				container.Devices = append(container.Devices, &v1alpha1.ContainerDevices{ResourceName: string(grant.Resource), DeviceIds: grant.IDs()})
			}
			out.Containers = append(out.Containers, container)
		}
	}
	return out
}

// Allocatable returns the reply to GetAllocatableResources.
func Allocatable(snapshot *ledger.Snapshot) *api.AllocatableResourcesResponse {
	allocatable := snapshot.Allocatable()
	out := &api.AllocatableResourcesResponse{CpuIds: cpuIDs(allocatable.CPUs)}
	for _, memory := range allocatable.Memory {
		for node, size := range memory.PerNode {
			if size > 0 {
				out.Memory = append(out.Memory, &api.ContainerMemory{MemoryType: string(memory.Resource), Size: uint64(size), Topology: onNodes(node)})
			}
		}
	}
	for _, pool := range snapshot.Usage().Devices {
		for at := range pool.Healthy.All() {
			out.Devices = appendDevice(out.Devices, pool.Resource, pool.Devices[at])
		}
	}
	return out
}

// appendDevice adds one entry for each of the device's nodes, or one without topology.
func appendDevice(list []*api.ContainerDevices, resource v1.ResourceName, device ledger.Device) []*api.ContainerDevices {
	nodes := device.NamedNodes()
	if nodes.IsEmpty() {
		return append(list, &api.ContainerDevices{ResourceName: string(resource), DeviceIds: []string{device.ID}})
	}
	for node := range nodes.All() {
		list = append(list, &api.ContainerDevices{ResourceName: string(resource), DeviceIds: []string{device.ID}, Topology: onNodes(node)})
	}
	return list
}

func describeMemory(amounts ledger.Amounts, nodes topology.Set) (out []*api.ContainerMemory) {
	if nodes.IsEmpty() {
		return nil
	}
	for _, amount := range amounts {
		out = append(out, &api.ContainerMemory{MemoryType: string(amount.Resource), Size: uint64(amount.Quantity), Topology: onNodes(nodes.List()...)})
	}
	return out
}

func onNodes(nodes ...int) *api.TopologyInfo {
	info := &api.TopologyInfo{}
	for _, node := range nodes {
		info.Nodes = append(info.Nodes, &api.NUMANode{ID: int64(node)})
	}
	return info
}

func cpuIDs(cpus topology.Set) (ids []int64) {
	for cpu := range cpus.All() {
		ids = append(ids, int64(cpu))
	}
	return ids
}
