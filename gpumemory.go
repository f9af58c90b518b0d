package berth

import (
	"cmp"
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/detach"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/nvidia"
	"github.com/berth/berth/topology"
)

// gpuLookUpTimeout bounds how long NVIDIA's driver can hold up an admission, apart from detach.Grace.
const gpuLookUpTimeout = 200 * time.Millisecond

// withGPUMemory returns a new pod's request in which each outside GPU also names the NUMA node that is its own memory.
// NVIDIA's device plugin names only the node of the GPU's PCI slot, and CUDA fails if cpuset.mems lacks the other.
// On a machine where every node with memory has CPUs, it reads no file.
func (n *Node) withGPUMemory(ctx context.Context, request *ledger.Pod) *ledger.Pod {
	allocatable := n.Snapshot().Allocatable()
	candidates := allocatable.MemoryOnlyNodes()
	canBeLookedUp := func(device ledger.OutsideDevice) bool { return device.ID != "" || device.PCI != "" }
	if candidates.IsEmpty() || allocatable.Machine.Root == nil || !request.HasOutside(canBeLookedUp) {
		return request
	}
	ctx, cancel := context.WithTimeout(ctx, gpuLookUpTimeout)
	defer cancel()
	completed, err := detach.Call(ctx, &n.gpuLookUps, func(context.Context) (*ledger.Pod, error) {
		driver := nvidia.NewDriver(allocatable.Machine.Root)
		return request.WithOutside(func(device *ledger.OutsideDevice) {
			address := cmp.Or(driver.Address(device.ID), device.PCI.Address())
			own := topology.NewSet(driver.MemoryNode(address))
			device.Nodes = device.Nodes.Union(own.Intersect(candidates))
		}), nil
	})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Admitting a pod without knowing its GPUs' memory nodes", "pod", request.String())
		return request
	}
	return completed
}
