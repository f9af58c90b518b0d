package podresources

import (
	"slices"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
)

// describeAlignments leaves out the containers that have nothing to judge.
func describeAlignments(s *ledger.Snapshot, pod *ledger.Pod) (all []*berthv1.Alignment) {
	for _, a := range planner.GrantOf(s, pod).Alignments() {
		if a != (planner.Alignment{Container: a.Container}) {
			all = append(all, &berthv1.Alignment{
				Container: a.Container,
				Numa:      string(a.NUMA),
				Pcie:      string(a.PCIe),
				CpuKind:   string(a.CPUKind),
			})
		}
	}
	return all
}

// alignsAlike reports whether a pod's alignment is sure to be judged the same in two snapshots.
func alignsAlike(a, b *ledger.Snapshot, pod *ledger.Pod) bool {
	sameInventory := func(x, y ledger.DevicePool) bool { return x.Inventory == y.Inventory }
	if pod.HasDevices() && !slices.EqualFunc(a.Usage().Devices, b.Usage().Devices, sameInventory) {
		return false
	}
	return a.Allocatable().Layout == b.Allocatable().Layout
}
