package observer

import (
	"fmt"
	"reflect"
	"slices"

	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
)

// assemble gives the round its view, which is the last one's if nothing has changed.
func (r *round) assemble(empty *planner.View, allocatable *api.AllocatableResourcesResponse, last *round) error {
	parts := ledger.Parts{}
	var before ledger.Usage
	if last != nil {
		parts.Revision = last.view.Snapshot().Revision() + 1
		before = last.view.Snapshot().Usage()
	}
	var err error
	parts.Inventories, err = r.inventories(kubelet.Grants(allocatable.GetDevices(), empty.Snapshot().Allocatable()), before)
	if err != nil {
		return err
	}
	sameInventory := func(a *ledger.Inventory, b ledger.DevicePool) bool { return a == b.Inventory }
	sameDevices := slices.EqualFunc(parts.Inventories, before.Devices, sameInventory)
	if last != nil && last.empty == empty && sameDevices && reflect.DeepEqual(r.pods, last.pods) {
		r.empty, r.view, r.conflicts = empty, last.view, last.conflicts
		return nil
	}
	r.empty = empty
	withDevices, err := empty.Assemble(parts)
	if err != nil {
		return err
	}
	shown := r.shownPods(withDevices.Snapshot())
	for i, p := range r.pods {
		pod := shown[i]
		if pod == nil {
			continue
		}
		presence := ledger.Presence{Phase: p.phase}
		if p.phase == ledger.Terminating {
			presence.Running = []string{""} // the ledger has no terminating pod of which nothing runs
		}
		parts.Pods = append(parts.Pods, pod.Clone())
		parts.Presences = append(parts.Presences, presence)
	}
	r.view, err = empty.Assemble(parts)
	return err
}

// shownPods has what the view can hold of each pod. One that is unlisted has ended if another has its place.
func (r *round) shownPods(s *ledger.Snapshot) []*ledger.Pod {
	shown := make([]*ledger.Pod, len(r.pods))
	for i, p := range r.pods {
		if !p.unlisted {
			shown[i], s = r.fitIn(p.pod, s)
		}
	}
	for i, p := range r.pods {
		if !p.unlisted {
			continue
		}
		if with, err := s.With(p.pod); err == nil {
			shown[i], s = p.pod, with
		}
	}
	return shown
}

// fitIn leaves out what a ledger cannot hold. A kubelet can put memory on sets of nodes that overlap, and does not
// notice a CPU that goes offline.
func (r *round) fitIn(pod *ledger.Pod, s *ledger.Snapshot) (*ledger.Pod, *ledger.Snapshot) {
	with, cause := s.With(pod)
	if cause == nil {
		return pod, with
	}
	r.conflicts = append(r.conflicts, finding{
		kind:    conflict,
		subject: pod.String(),
		problem: fmt.Sprintf("the kubelet has given it what Berth never would, which the view leaves out: %v", cause),
		advice:  "recreate the pod; until then it is not sure to have what it was promised",
	})
	drops := []func(*ledger.Assignment){(*ledger.Assignment).DropMemory, (*ledger.Assignment).DropCPUs, dropAll}
	for _, drop := range drops {
		less := pod.Stripped(drop)
		if with, err := s.With(less); err == nil {
			return less, with
		}
	}
	return nil, s
}

func dropAll(a *ledger.Assignment) { *a = ledger.Assignment{} }

// inventories uses again those of the last view that are the same.
func (r *round) inventories(offered []ledger.DeviceGrant, before ledger.Usage) ([]*ledger.Inventory, error) {
	var pods []*ledger.Pod
	for _, p := range r.pods {
		pods = append(pods, p.pod)
	}
	all, err := kubelet.Inventories(offered, pods)
	for i, inventory := range all {
		if pool, known := before.Pool(inventory.Resource); known && reflect.DeepEqual(pool.Inventory, inventory) {
			all[i] = pool.Inventory
		}
	}
	return all, err
}
