package planner

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/internal/viewpb"
	"github.com/berth/berth/topology"
)

// Each of these has tables of its own, so a few bytes could cost much time or memory.
const (
	maxResources = 256
	maxPageSizes = 16
)

// checkCounts refuses what is beyond the limits, before anything is built from it.
func checkCounts(view *viewpb.View) error {
	machine := view.GetMachine()
	pageSizes := sets.New[int64]()
	for _, node := range machine.GetNodes() {
		for _, pages := range node.GetHugePages() {
			pageSizes.Insert(pages.GetSize())
		}
	}
	var containers, running, resources, memoryTypes int
	for _, pod := range view.GetPods() {
		containers = max(containers, len(pod.GetContainers()))
		memoryTypes = max(memoryTypes, typesInShares(pod.GetPodLevel()))
		running = max(running, len(pod.GetRunning()))
		for _, c := range pod.GetContainers() {
			resources = max(resources, len(c.GetDemandedDevices()), len(c.GetGrants()))
			memoryTypes = max(memoryTypes, len(c.GetDemandedMemory()), len(c.GetLeavingMemory()))
			memoryTypes = max(memoryTypes, typesInShares(c))
		}
	}
	groupsOfCPUs := max(len(machine.GetCores()), len(machine.GetSockets()), len(machine.GetCaches()))
	return cmp.Or(
		atMost("CPUs", groupsOfCPUs, topology.MaxCPUs),
		atMost("reserved CPUs", len(view.GetPolicies().GetReservedCpus()), topology.MaxCPUs),
		atMost("NUMA nodes", len(machine.GetNodes()), topology.MaxNodes),
		atMost("sizes of huge page", pageSizes.Len(), maxPageSizes),
		atMost("device resources", len(view.GetResources()), maxResources),
		atMost("classes", len(view.GetPolicies().GetClasses()), class.MaxClasses),
		atMost("pods", len(view.GetPods()), ledger.MaxPods),
		atMost("containers in a pod", containers, podspec.MaxContainers),
		atMost("running containers in a pod", running, 10*podspec.MaxContainers),
		atMost("resources in a container", max(resources, memoryTypes), maxResources),
	)
}

func typesInShares(part *viewpb.Part) int {
	types := sets.New[string]()
	for _, share := range part.GetShares() {
		for _, amount := range share.GetMemory() {
			types.Insert(amount.GetResource())
		}
	}
	return types.Len()
}

func atMost(what string, count, limit int) error {
	if count > limit {
		return fmt.Errorf("%w: %d %s are beyond the limit of %d", ErrTooLarge, count, what, limit)
	}
	return nil
}
