package planner

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/internal/viewpb"
	"github.com/berth/berth/topology"
)

const (
	// Each size has tables of its own, so a few bytes could cost much time or memory.
	maxPageSizes = 16
	// minFreeDevices is how many an abridged view keeps of one resource on the same NUMA nodes.
	minFreeDevices = 16
	// deviceBytes is what a device is taken to cost in an encoding.
	deviceBytes = 64
)

// abridged encodes the view with a summary of each pod that is larger than so many bytes, and with about that
// much of each resource's devices.
func abridged(v *View, bytes int) *viewpb.View {
	message := encodeView(v)
	pods := v.Snapshot().Pods()
	for i, pod := range pods {
		if proto.Size(message.GetPods()[i]) > bytes {
			pods[i] = ledger.Summary(pod)
			message.Pods[i] = encodePod(pods[i])
		}
	}
	for i, pool := range v.Snapshot().Usage().Devices {
		if proto.Size(message.GetResources()[i]) > bytes {
			message.Resources[i] = encodeInventory(firstDevices(pool, pods, bytes/deviceBytes))
		}
	}
	return message
}

// firstDevices keeps the devices that the pods list, and about so many free ones. Only Devices and Healthy
// of the result agree with each other.
func firstDevices(pool ledger.DevicePool, pods []*ledger.Pod, count int) *ledger.Inventory {
	var kept topology.Set
	for _, pod := range pods {
		kept = kept.Union(pool.Positions(pod.Devices(pool.Resource)))
	}
	free := pool.Free()
	for _, group := range pool.Groups {
		room := max(count/len(pool.Groups), minFreeDevices)
		for at := group.From; at < group.To && room > 0; at++ {
			if free.Has(at) {
				bitset.Add(&kept, at)
				room--
			}
		}
	}
	first := &ledger.Inventory{Resource: pool.Resource, Plugin: pool.Plugin, Dropped: pool.Dropped}
	for at := range kept.All() {
		if pool.Healthy.Has(at) {
			bitset.Add(&first.Healthy, len(first.Devices))
		}
		first.Devices = append(first.Devices, pool.Devices[at])
	}
	return first
}

// checkCounts refuses what is beyond the limits, before anything is built from it. What a pod only asks for
// has no limit of its own, since it costs no more than its weight.
func checkCounts(view *viewpb.View) error {
	machine := view.GetMachine()
	pageSizes := sets.New[int64]()
	for _, node := range machine.GetNodes() {
		for _, pages := range node.GetHugePages() {
			pageSizes.Insert(pages.GetSize())
		}
	}
	var containers, grants, memoryTypes int
	for _, pod := range view.GetPods() {
		containers = max(containers, len(pod.GetContainers()))
		memoryTypes = max(memoryTypes, pinnedTypes(pod.GetPodLevel()))
		for _, c := range pod.GetContainers() {
			grants = max(grants, len(c.GetGrants()))
			memoryTypes = max(memoryTypes, pinnedTypes(c))
		}
	}
	groupsOfCPUs := max(len(machine.GetCores()), len(machine.GetSockets()), len(machine.GetCaches()))
	return cmp.Or(
		atMost("CPUs", groupsOfCPUs, topology.MaxCPUs),
		atMost("reserved CPUs", len(view.GetPolicies().GetReservedCpus()), topology.MaxCPUs),
		atMost("NUMA nodes", len(machine.GetNodes()), topology.MaxNodes),
		atMost("sizes of huge page", max(pageSizes.Len(), memoryTypes-1), maxPageSizes),
		atMost("device resources", max(len(view.GetResources()), grants), ledger.MaxResources),
		atMost("classes", len(view.GetPolicies().GetClasses()), class.MaxClasses),
		atMost("pods", len(view.GetPods()), ledger.MaxPods),
		atMost("containers in a pod", containers, podspec.MaxContainers),
	)
}

// pinnedTypes counts regular memory, and each size of huge page.
func pinnedTypes(part *viewpb.Part) int {
	amounts := slices.Clone(part.GetLeavingMemory())
	if len(part.GetMems()) > 0 {
		amounts = append(amounts, part.GetDemandedMemory()...)
	}
	for _, share := range part.GetShares() {
		amounts = append(amounts, share.GetMemory()...)
	}
	types := sets.New[string]()
	for _, amount := range amounts {
		types.Insert(amount.GetResource())
	}
	return types.Len()
}

func atMost(what string, count, limit int) error {
	if count > limit {
		return fmt.Errorf("%w: %d %s are beyond the limit of %d", ErrTooLarge, count, what, limit)
	}
	return nil
}
