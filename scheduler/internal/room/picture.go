package room

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/scheduler/internal/snapshot"
)

// State returns a node that has a view as berth top draws it. A view has only the UIDs of pods, and no DRA devices,
// so it adds the names and those devices.
func (d DRA) State(node *snapshot.Node) *berthv1.State {
	state := podresources.DescribeState(node.View.Snapshot())
	described := map[types.UID]*berthv1.Pod{}
	for _, pod := range state.GetPods() {
		described[types.UID(pod.GetUid())] = pod
	}
	devices := d.DevicesOf(node)
	for _, pod := range node.Pods {
		entry := described[podspec.RuntimeUID(pod)]
		if entry == nil {
			entry = &berthv1.Pod{Uid: string(pod.UID), Resources: &api.PodResources{}}
			state.Pods = append(state.Pods, entry)
		}
		entry.Resources.Namespace = pod.Namespace
		entry.Resources.Name = pod.Name
		entry.Resources.Containers = append(entry.Resources.Containers, claimedBy(pod, devices))
	}
	for _, device := range devices {
		count(state.GetCapacity(), device)
	}
	return state
}

// firstNodeOf returns ledger.NoNode if the device has none.
func firstNodeOf(device Device) int64 {
	if device.Nodes.IsEmpty() {
		return ledger.NoNode
	}
	return int64(device.Nodes.Next(0))
}

func claimedBy(pod *v1.Pod, devices []Device) *api.ContainerResources {
	all := &api.ContainerResources{}
	for _, device := range devices {
		if device.IsOf(pod) {
			where := &api.TopologyInfo{Nodes: []*api.NUMANode{{ID: firstNodeOf(device)}}}
			all.Devices = append(all.Devices, &api.ContainerDevices{ResourceName: device.Driver, DeviceIds: []string{device.ID}, Topology: where})
		}
	}
	return all
}

func count(capacity *berthv1.Capacity, device Device) {
	id := firstNodeOf(device)
	at := slices.IndexFunc(capacity.GetNodes(), func(n *berthv1.NUMANode) bool { return n.GetId() == id })
	if at < 0 {
		at = len(capacity.GetNodes())
		capacity.Nodes = append(capacity.Nodes, &berthv1.NUMANode{Id: id})
	}
	node := capacity.GetNodes()[at]
	// The devices come by driver.
	if last := len(node.GetDevices()) - 1; last < 0 || node.GetDevices()[last].GetResourceName() != device.Driver {
		node.Devices = append(node.Devices, &berthv1.Amount{ResourceName: device.Driver})
	}
	amount := node.GetDevices()[len(node.GetDevices())-1]
	amount.Allocatable++
	if device.IsFree {
		amount.Free++
	}
}
