//go:build !kube136

package upstream

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	cputopology "k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/topology"
	"k8s.io/kubernetes/pkg/kubelet/cm/devicemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/kubernetes/pkg/kubelet/nodestatus"

	"github.com/berth/berth/topology"
)

// ListsPodLevel says whether the kubelet's podresources service shows a pod's own CPUs and memory.
const ListsPodLevel = true

// PlacesEmptyRequests says whether the memory manager looks for nodes for a container that has no memory of its own,
// in a pod with pod-level resources that is not aligned as a whole.
const PlacesEmptyRequests = false

// DefaultsPodLimits says whether the API server gives a pod with pod-level requests the limits of its containers.
const DefaultsPodLimits = true

var (
	newTopologyManager = quietly4(topologymanager.NewManager)
	newDeviceManager   = quietly2(devicemanager.NewManagerImpl)
)

// quietly2 and quietly4 supply a function's logger. They are generic so as not to name cAdvisor's types.
func quietly2[A, B, R any](f func(klog.Logger, A, B) (R, error)) func(A, B) (R, error) {
	return func(a A, b B) (R, error) { return f(quiet, a, b) }
}

func quietly4[A, B, C, D, R any](f func(klog.Logger, A, B, C, D) (R, error)) func(A, B, C, D) (R, error) {
	return func(a A, b B, c C, d D) (R, error) { return f(quiet, a, b, c, d) }
}

func ask(ctx context.Context, handler lifecycle.PodAdmitHandler, attrs *lifecycle.PodAdmitAttributes) lifecycle.PodAdmitResult {
	return handler.Admit(ctx, attrs)
}

func setStatus(ctx context.Context, node *v1.Node, m *topology.Machine, facts nodeFacts) error {
	return nodestatus.MachineInfo("node", facts.maxPods, facts.podsPerCore, infoOf(cputopology.Discover, m),
		func(klog.Logger, bool) v1.ResourceList { return nil },
		func(klog.Logger) (_, _ v1.ResourceList, _ []string) { return facts.devices, facts.devices, nil },
		func() v1.ResourceList { return facts.reserved },
		func(_, _, _ string) {},
		func() *bool { return nil },
		false,
	)(ctx, node)
}

func (k *Kubelet) addToTopology(pod *v1.Pod, c *v1.Container, id string) {
	k.topology.AddContainer(quiet, pod, c, id)
}

func (k *Kubelet) removeFromTopology(id string) error { return k.topology.RemoveContainer(quiet, id) }

func (k *Kubelet) affinity(uid, container string) topologymanager.TopologyHint {
	return k.topology.GetAffinity(quiet, uid, container)
}

func (k *Kubelet) freeDevices() { k.devices.UpdateAllocatedDevices(quiet) }

func (k *Kubelet) allocatableDevices() devicemanager.ResourceDeviceInstances {
	return k.devices.GetAllocatableDevices(quiet)
}

func (p providers) GetCPUs(pod *v1.Pod, c *v1.Container) []int64 {
	return ids(p.k.exclusiveCPUs(pod, c))
}

func (p providers) GetPodCPUs(uid string) []int64 { return ids(p.k.cpu.GetPodCPUs(uid)) }

func (p providers) GetMemory(_ klog.Logger, pod *v1.Pod, c *v1.Container) []*api.ContainerMemory {
	return describe(p.k.exclusiveMemory(pod, c))
}

func (p providers) GetPodMemory(_ klog.Logger, uid string) []*api.ContainerMemory {
	return describe(p.k.memory.GetPodMemory(uid))
}

func (p providers) GetAllocatableMemory(klog.Logger) []*api.ContainerMemory {
	return describe(p.k.memory.GetAllocatableMemory(quiet))
}

func (providers) UpdateAllocatedDevices(klog.Logger) {}

func (providers) GetAllocatableDevices(klog.Logger) []*api.ContainerDevices { return nil }

func (providers) GetDynamicResources(klog.Logger, *v1.Pod, *v1.Container) []*api.DynamicResource {
	return nil
}
