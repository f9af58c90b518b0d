// Package kubelet asks the stock kubelet beside the agent for its pods, their devices, and its configuration.
package kubelet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/topology"
)

const rateLimitPause = 20 * time.Millisecond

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

func (c Client) list(ctx context.Context) ([]*api.PodResources, error) {
	reply, err := patiently(ctx, c.API.List, &api.ListPodResourcesRequest{})
	return reply.GetPodResources(), err
}

// patiently waits out the kubelet's rate limit, which all its clients share, and which a burst of new pods can reach.
func patiently[Request, Reply any](
	ctx context.Context,
	call func(context.Context, Request, ...grpc.CallOption) (Reply, error),
	request Request,
) (Reply, error) {
	for {
		reply, err := call(ctx, request)
		if status.Code(err) != codes.ResourceExhausted {
			return reply, err
		}
		select {
		case <-ctx.Done():
			return reply, err
		case <-time.After(rateLimitPause):
		}
	}
}

// NameOf returns the name of a pod in the kubelet's list.
func NameOf(pod *api.PodResources) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.GetNamespace(), Name: pod.GetName()}
}

// Pods returns the names of the kubelet's active pods.
func (c Client) Pods(ctx context.Context) (sets.Set[types.NamespacedName], error) {
	pods, err := c.list(ctx)
	names := sets.New[types.NamespacedName]()
	for _, pod := range pods {
		names.Insert(NameOf(pod))
	}
	return names, err
}

// Pod returns what the kubelet has given a pod. It lists all pods, because the method Get is off by default before
// Kubernetes 1.34.
func (c Client) Pod(ctx context.Context, name types.NamespacedName) (*api.PodResources, error) {
	pods, err := c.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("ask the kubelet for the devices of pod %v: %w", name, err)
	}
	at := slices.IndexFunc(pods, func(pod *api.PodResources) bool { return NameOf(pod) == name })
	if at < 0 {
		return nil, fmt.Errorf("the kubelet does not list pod %v, so its devices are unknown", name)
	}
	return pods[at], nil
}

// PluginDevices returns where the devices are that a pod has from device plugins.
func PluginDevices(pod *api.PodResources) (devices []topology.OutsideDevice) {
	for _, container := range pod.GetContainers() {
		devices = append(devices, devicesOf(container)...)
	}
	return devices
}

// devicesOf merges the entries of a device on several NUMA nodes, which has one for each.
func devicesOf(container *api.ContainerResources) (devices []topology.OutsideDevice) {
	type key struct{ resource, id string }
	index := map[key]int{}
	for _, entry := range container.GetDevices() {
		for _, id := range entry.GetDeviceIds() {
			k := key{entry.GetResourceName(), id}
			if _, known := index[k]; !known {
				index[k] = len(devices)
				devices = append(devices, topology.OutsideDevice{Container: container.GetName(), Name: k.resource, ID: id})
			}
			device := &devices[index[k]]
			for _, node := range entry.GetTopology().GetNodes() {
				device.Nodes = device.Nodes.Union(cpuset.New(int(node.GetID())))
			}
		}
	}
	return devices
}
