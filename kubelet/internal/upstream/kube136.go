//go:build kube136

package upstream

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	cputopology "k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/topology"
	"k8s.io/kubernetes/pkg/kubelet/cm/devicemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/kubernetes/pkg/kubelet/nodestatus"

	"github.com/berth/berth/topology"
)

// ListsPodLevel says whether the kubelet's podresources service shows a pod's own CPUs and memory.
const ListsPodLevel = false

// PlacesEmptyRequests says whether the memory manager looks for nodes for a container that has no memory of its own,
// in a pod with pod-level resources that is not aligned as a whole.
const PlacesEmptyRequests = true

// DefaultsPodLimits says whether the API server gives a pod with pod-level requests the limits of its containers.
const DefaultsPodLimits = false

var (
	newTopologyManager = topologymanager.NewManager
	newDeviceManager   = devicemanager.NewManagerImpl
)

func ask(_ context.Context, handler lifecycle.PodAdmitHandler, attrs *lifecycle.PodAdmitAttributes) lifecycle.PodAdmitResult {
	return handler.Admit(attrs)
}

func setStatus(ctx context.Context, node *v1.Node, m *topology.Machine, facts nodeFacts) error {
	return nodestatus.MachineInfo("node", facts.maxPods, facts.podsPerCore, infoOf(cputopology.Discover, m),
		func(bool) v1.ResourceList { return nil },
		func() (_, _ v1.ResourceList, _ []string) { return facts.devices, facts.devices, nil },
		func() v1.ResourceList { return facts.reserved },
		func(_, _, _ string) {},
		false,
	)(ctx, node)
}

func (k *Kubelet) addToTopology(pod *v1.Pod, c *v1.Container, id string) {
	k.topology.AddContainer(pod, c, id)
}

func (k *Kubelet) removeFromTopology(id string) error { return k.topology.RemoveContainer(id) }

func (k *Kubelet) affinity(uid, container string) topologymanager.TopologyHint {
	return k.topology.GetAffinity(uid, container)
}

func (k *Kubelet) freeDevices() { k.devices.UpdateAllocatedDevices() }

func (k *Kubelet) allocatableDevices() devicemanager.ResourceDeviceInstances {
	return k.devices.GetAllocatableDevices()
}

func (p providers) GetCPUs(uid, container string) []int64 {
	return ids(p.k.exclusiveCPUs(p.find(uid, container)))
}

func (p providers) GetMemory(uid, container string) []*api.ContainerMemory {
	return describe(p.k.exclusiveMemory(p.find(uid, container)))
}

func (p providers) find(uid, container string) (*v1.Pod, *v1.Container) {
	p.k.mu.Lock()
	defer p.k.mu.Unlock()
	pod := p.k.pods[types.UID(uid)]
	containers := containersOf(pod)
	return pod, containers[slices.IndexFunc(containers, func(c *v1.Container) bool { return c.Name == container })]
}

func (p providers) GetAllocatableMemory() []*api.ContainerMemory {
	return describe(p.k.memory.GetAllocatableMemory())
}

func (providers) UpdateAllocatedDevices() {}

func (providers) GetAllocatableDevices() []*api.ContainerDevices { return nil }

func (providers) GetDynamicResources(*v1.Pod, *v1.Container) []*api.DynamicResource { return nil }
