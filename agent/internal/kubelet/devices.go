package kubelet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// Grants merges the kubelet's entries, of which a device has one for each of its nodes. All is in order of name.
func Grants(entries []*api.ContainerDevices, machine ledger.Allocatable) (grants []ledger.DeviceGrant) {
	nodes := map[v1.ResourceName]map[string]topology.Set{}
	for _, entry := range entries {
		name := v1.ResourceName(entry.GetResourceName())
		for _, id := range entry.GetDeviceIds() {
			if nodes[name] == nil {
				nodes[name] = map[string]topology.Set{}
			}
			nodes[name][id] = nodes[name][id].Union(NodesOf(entry.GetTopology()).Intersect(machine.Nodes))
		}
	}
	for _, name := range sets.List(sets.KeySet(nodes)) {
		grant := ledger.DeviceGrant{Resource: name}
		for _, id := range sets.List(sets.KeySet(nodes[name])) {
			path := machine.Layout.LocatePCI(topology.PCIPath(id)).Path
			if path == "" { // virtual functions can bring a bus after the machine was read
				path = topology.ReadPCIPath(machine.Machine.Root, id)
			}
			grant.Devices = append(grant.Devices, ledger.Device{ID: id, Nodes: nodes[name][id], PCI: path})
		}
		grants = append(grants, grant)
	}
	return grants
}

// NodesOf leaves out the kernel's -1 for an unknown node.
func NodesOf(info *api.TopologyInfo) (nodes topology.Set) {
	for _, node := range info.GetNodes() {
		if id := node.GetID(); id >= 0 && id < topology.MaxNodes {
			bitset.Add(&nodes, int(id))
		}
	}
	return nodes
}

// AddDevices gives a pod the devices that the kubelet lists for one of its containers, and adds that container if
// the pod lacks it. It takes the kubelet's word for the demand too.
func AddDevices(pod *ledger.Pod, given *api.ContainerResources, machine ledger.Allocatable) *ledger.Container {
	if pod.Container(given.GetName()) == nil {
		pod.Containers = append(pod.Containers, ledger.Container{Name: given.GetName(), Kind: ledger.App})
	}
	c := pod.Container(given.GetName())
	for _, grant := range Grants(given.GetDevices(), machine) {
		count := ledger.Amounts{{Resource: grant.Resource, Quantity: int64(len(grant.Devices))}}
		c.Demand.Devices = c.Demand.Devices.Max(count)
		c.Devices = append(c.Devices, grant)
	}
	return c
}

// Inventories has the offered devices as healthy. Those that only the pods have are unhealthy.
func Inventories(offered []ledger.DeviceGrant, pods []*ledger.Pod) (all []*ledger.Inventory, err error) {
	offers := map[v1.ResourceName]map[string]ledger.Offer{}
	add := func(grants []ledger.DeviceGrant, healthy bool) {
		for _, grant := range grants {
			if offers[grant.Resource] == nil {
				offers[grant.Resource] = map[string]ledger.Offer{}
			}
			for _, device := range grant.Devices {
				offers[grant.Resource][device.ID] = ledger.Offer{Device: device, Healthy: healthy}
			}
		}
	}
	for _, pod := range pods {
		for _, c := range pod.Containers {
			add(c.Devices, false)
		}
	}
	add(offered, true)
	for _, resource := range sets.List(sets.KeySet(offers)) {
		var list []ledger.Offer
		for _, id := range sets.List(sets.KeySet(offers[resource])) {
			list = append(list, offers[resource][id])
		}
		inventory, err := ledger.NewInventory(resource, ledger.Plugin{Instance: 1}, list)
		if err != nil {
			return nil, err
		}
		all = append(all, inventory)
	}
	return all, nil
}

// MadeUpUID is for a pod without a manifest. It does not show the name, since UIDs are published.
func MadeUpUID(name string) types.UID {
	sum := sha256.Sum256([]byte(name))
	return types.UID(fmt.Sprintf("unknown-%x", sum[:8]))
}

// WithDevices returns the agent's view with the kubelet's devices, so that a scheduler can foresee which ones a pod
// will get. It returns the view itself if that cannot be foreseen: under the policy none the kubelet takes any devices.
func (c Client) WithDevices(
	ctx context.Context,
	view *planner.View,
	alignment topology.Alignment,
	manifests []*v1.Pod,
) (*planner.View, error) {
	if alignment.Policy == "" || alignment.Policy == topology.PolicyNone {
		return view, nil
	}
	reply, err := patiently(ctx, c.API.GetAllocatableResources, &api.AllocatableResourcesRequest{})
	if err != nil {
		return nil, fmt.Errorf("ask the kubelet for its devices: %w", err)
	}
	hasNode := func(device *api.ContainerDevices) bool { return !NodesOf(device.GetTopology()).IsEmpty() }
	if !slices.ContainsFunc(reply.GetDevices(), hasNode) {
		return view, nil
	}
	listed, err := c.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the kubelet's pods: %w", err)
	}
	// The kubelet lists its pods in any order, and the same node must give the same view.
	slices.SortStableFunc(listed, func(a, b *api.PodResources) int { return cmp.Compare(NameOf(a).String(), NameOf(b).String()) })
	parts := podsWithDevices(view.Snapshot(), listed, manifests)
	parts.Inventories, err = Inventories(Grants(reply.GetDevices(), view.Snapshot().Allocatable()), parts.Pods)
	if err != nil {
		return nil, err
	}
	config := view.Config()
	config.KubeletDevices = alignment
	if view, err = planner.New(config); err != nil {
		return nil, err
	}
	return view.Assemble(parts)
}

// podsWithDevices returns the agent's pods, each with the kubelet's devices. A pod that has devices, and that the agent
// has yet to admit, is in the phase Admitting.
func podsWithDevices(s *ledger.Snapshot, listed []*api.PodResources, manifests []*v1.Pod) ledger.Parts {
	uids := map[types.NamespacedName]types.UID{}
	for _, manifest := range manifests {
		uids[types.NamespacedName{Namespace: manifest.Namespace, Name: manifest.Name}] = manifest.UID
	}
	parts := ledger.Parts{Incomplete: s.Incomplete()}
	withDevices := sets.New[types.UID]()
	hasDevices := func(c *api.ContainerResources) bool { return len(c.GetDevices()) > 0 }
	for i, resources := range listed {
		if !slices.ContainsFunc(resources.GetContainers(), hasDevices) {
			continue
		}
		pod := &ledger.Pod{UID: uids[NameOf(resources)]}
		presence := ledger.Presence{Phase: ledger.Admitting}
		if pod.UID == "" || withDevices.Has(pod.UID) { // a namesake
			pod.UID = MadeUpUID(fmt.Sprint(NameOf(resources), " ", i))
		} else if known := s.Pod(pod.UID); known != nil && !known.IsTrackedOnly() {
			pod = known.Clone()
			presence = known.Presence()
		}
		for _, given := range resources.GetContainers() {
			AddDevices(pod, given, s.Allocatable())
		}
		withDevices.Insert(pod.UID)
		parts.Pods = append(parts.Pods, pod)
		parts.Presences = append(parts.Presences, presence)
	}
	for _, pod := range s.Pods() {
		if !withDevices.Has(pod.UID) {
			parts.Pods = append(parts.Pods, pod.Clone())
			parts.Presences = append(parts.Presences, pod.Presence())
		}
	}
	return parts
}
