// Package kubelet asks the stock kubelet beside the agent, over its podresources socket.
package kubelet

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/topology"
)

// ErrPins is wrapped by the error for a kubelet that gives out CPUs or memory itself.
var ErrPins = errors.New("the kubelet pins containers itself, and the two would fight")

// Client is safe for concurrent use.
type Client struct{ API api.PodResourcesListerClient }

// CheckPoliciesOff goes by what the kubelet calls allocatable, which is nothing unless a policy is static.
func (c Client) CheckPoliciesOff(ctx context.Context) error {
	reply, err := c.API.GetAllocatableResources(ctx, &api.AllocatableResourcesRequest{})
	switch {
	case len(reply.GetCpuIds()) > 0:
		return fmt.Errorf("%w: set its cpuManagerPolicy to none", ErrPins)
	case len(reply.GetMemory()) > 0:
		return fmt.Errorf("%w: set its memoryManagerPolicy to None", ErrPins)
	default:
		return err
	}
}

// Pods returns the names of the kubelet's active pods.
func (c Client) Pods(ctx context.Context) (sets.Set[types.NamespacedName], error) {
	reply, err := c.API.List(ctx, &api.ListPodResourcesRequest{})
	names := sets.New[types.NamespacedName]()
	for _, pod := range reply.GetPodResources() {
		names.Insert(types.NamespacedName{Namespace: pod.GetNamespace(), Name: pod.GetName()})
	}
	return names, err
}

// Devices returns where the devices lie that the kubelet has given a pod.
func (c Client) Devices(ctx context.Context, pod types.NamespacedName) (devices []topology.OutsideDevice, _ error) {
	reply, err := c.API.Get(ctx, &api.GetPodResourcesRequest{PodNamespace: pod.Namespace, PodName: pod.Name})
	if err != nil {
		return nil, fmt.Errorf("ask the kubelet for the devices of pod %v: %w", pod, err)
	}
	// A device on several nodes has an entry for each.
	type key struct{ container, resource, id string }
	index := map[key]int{}
	for _, container := range reply.GetPodResources().GetContainers() {
		for _, entry := range container.GetDevices() {
			for _, id := range entry.GetDeviceIds() {
				k := key{container.GetName(), entry.GetResourceName(), id}
				if _, known := index[k]; !known {
					index[k], devices = len(devices), append(devices, topology.OutsideDevice{Container: k.container, Name: k.resource})
				}
				for _, node := range entry.GetTopology().GetNodes() {
					devices[index[k]].Nodes = devices[index[k]].Nodes.Union(cpuset.New(int(node.GetID())))
				}
			}
		}
	}
	return devices, nil
}
