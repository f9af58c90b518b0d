package placement

// What a plan leaves on its NUMA nodes says how good a machine is for the pod, beside others.

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// MostLeft returns the free share, from 0 to 1, of the resource of which the NUMA nodes have most left.
// It looks at CPUs, memory and each resource's devices.
func MostLeft(s *ledger.Snapshot, nodes topology.Set) float64 {
	allocatable, usage := s.Allocatable(), s.Usage()
	cpus := allocatable.Layout.CPUsOn(nodes).Intersect(allocatable.CPUs)
	most := ratio(int64(cpus.Minus(usage.CPUs).Len()), int64(cpus.Len()))
	if all := allocatable.Memory.PerNode(v1.ResourceMemory); all != nil {
		free := usage.Memory.Free(v1.ResourceMemory, all)
		most = max(most, ratio(topology.Need{PerNode: free}.Supply(nodes), topology.Need{PerNode: all}.Supply(nodes)))
	}
	for _, pool := range usage.Devices {
		var free, all int
		for _, devices := range pool.Groups {
			if devices.Nodes.Intersects(nodes) {
				free += bitset.CountRange(pool.Free(), devices.From, devices.To)
				all += bitset.CountRange(pool.Healthy, devices.From, devices.To)
			}
		}
		most = max(most, ratio(int64(free), int64(all)))
	}
	return most
}

func ratio(free, all int64) float64 {
	if all <= 0 {
		return 0
	}
	return float64(free) / float64(all)
}

// LeavesLocalRequestsShort reports whether shared-local containers on any of the NUMA nodes have too few shared CPUs.
func LeavesLocalRequestsShort(s *ledger.Snapshot, nodes topology.Set) bool {
	return slices.ContainsFunc(s.Usage().Local, func(request ledger.LocalRequest) bool {
		return request.Nodes.Intersects(nodes) && isShortOfLocalCPUs(s, request.Nodes, 0)
	})
}
