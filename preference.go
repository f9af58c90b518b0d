package berth

// A plugin knows more of its devices than the planner does, such as the links between GPUs. So it may exchange
// those that were planned for others that are as near. The container's other resources then follow on the PCI tree.

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/class"
	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// preferences are the ids that plugins have preferred for one container.
type preferences map[v1.ResourceName]sets.Set[string]

func (p preferences) has(resource v1.ResourceName, device ledger.Device) bool {
	return p[resource].Has(device.ID)
}

// followPreferences changes a pod's reservation, and returns the new one.
func (n *Node) followPreferences(ctx context.Context, pod *ledger.Pod, basis ledger.Usage) (*ledger.Pod, error) {
	if pod.Policy().DevicePairing == class.Required {
		return n.followPairedPreferences(ctx, pod, basis)
	}
	anyPreferred := false
	for i := range pod.InitsLast() {
		preferred := preferences{}
		for k, grant := range pod.Containers[i].Devices {
			ids, err := n.askPreference(ctx, pod, i, k, basis)
			if err != nil {
				return nil, err
			}
			if len(ids) == 0 {
				continue
			}
			anyPreferred = true
			preferred[grant.Resource] = sets.New(ids...)
			pod, err = n.changeReservation(ctx, pod, func(usage ledger.Usage) *ledger.Pod {
				pool, _ := usage.Pool(grant.Resource)
				return devicemanager.Prefer(pod, i, pool, ids)
			})
			if err != nil {
				return nil, err
			}
		}
		// An earlier container's preference can have taken this one's devices too.
		if !anyPreferred || !devicemanager.CanPair(&pod.Containers[i], basis) {
			continue
		}
		var err error
		pod, err = n.changeReservation(ctx, pod, func(usage ledger.Usage) *ledger.Pod {
			paired := pod.Clone()
			devicemanager.Pair(paired, i, usage, preferred.has)
			return paired
		})
		if err != nil {
			return nil, err
		}
	}
	return pod, nil
}

// followPairedPreferences is for a pod whose devices must share root ports. It takes a preference only together
// with the partners that follow it, so that the pod never gives up a pair that it may not get back.
func (n *Node) followPairedPreferences(ctx context.Context, pod *ledger.Pod, basis ledger.Usage) (*ledger.Pod, error) {
	for i := range pod.InitsLast() {
		preferred := preferences{}
		for k, grant := range pod.Containers[i].Devices {
			ids, err := n.askPreference(ctx, pod, i, k, basis)
			if err != nil {
				return nil, err
			}
			if len(ids) == 0 {
				continue
			}
			pod, err = n.changeReservation(ctx, pod, func(usage ledger.Usage) *ledger.Pod {
				preferred[grant.Resource] = sets.New(ids...)
				if paired := preferInPairs(pod, i, usage, grant.Resource, ids, preferred.has); paired != nil {
					return paired
				}
				delete(preferred, grant.Resource)
				return pod
			})
			if err != nil {
				return nil, err
			}
		}
	}
	return pod, nil
}

// preferInPairs returns nil if any container's devices would no longer share root ports.
func preferInPairs(
	pod *ledger.Pod,
	i int,
	usage ledger.Usage,
	resource v1.ResourceName,
	ids []string,
	stays devicemanager.Stays,
) *ledger.Pod {
	pool, _ := usage.Pool(resource)
	paired := devicemanager.Prefer(pod, i, pool, ids)
	usage, err := usage.Without(pod).With(paired)
	if err != nil {
		return nil
	}
	devicemanager.Pair(paired, i, usage, stays)
	for k := range paired.Containers {
		if !devicemanager.SharesRootPorts(&paired.Containers[k]) {
			return nil
		}
	}
	return paired
}

// followDevices lets a reservation's CPUs follow the devices that plugins have preferred, if that is quick.
func (n *Node) followDevices(ctx context.Context, pod *ledger.Pod) (changed *ledger.Pod, err error) {
	if pod.Policy().TopologyPolicy != class.FewestNUMANodes {
		return pod, nil
	}
	err = n.store.Update(ctx, func(tx *ledger.Tx) error {
		if tx.Reservation(pod) == nil {
			return lostReservation(pod)
		}
		changed = n.viewIn(tx).Until(func(spent int) bool { return spent > placement.QuickSteps }).FollowDevices(pod)
		if changed == pod {
			return nil
		}
		return tx.Reserve(changed)
	})
	return changed, err
}

// askPreference is about the k-th resource of the container at index i. It returns nothing if there is no choice.
func (n *Node) askPreference(ctx context.Context, pod *ledger.Pod, i, k int, basis ledger.Usage) ([]string, error) {
	c := &pod.Containers[i]
	grant := &c.Devices[k]
	planned, _ := basis.Pool(grant.Resource)
	if !planned.Plugin.Prefers {
		return nil, nil
	}
	pool, _ := n.Snapshot().Usage().Pool(grant.Resource)
	choice, open := devicemanager.ChoiceFor(pod, i, pool)
	if !open {
		return nil, nil
	}
	ids, err := n.plugins.Preferred(ctx, planned.Plugin, choice)
	if err != nil {
		return nil, n.bindFailure(ctx, pod, c, grant, basis, err)
	}
	return ids, nil
}

func (n *Node) changeReservation(
	ctx context.Context,
	pod *ledger.Pod,
	change func(ledger.Usage) *ledger.Pod,
) (changed *ledger.Pod, err error) {
	err = n.store.Update(ctx, func(tx *ledger.Tx) error {
		if tx.Reservation(pod) == nil {
			return lostReservation(pod)
		}
		changed = change(tx.Usage())
		return tx.Reserve(changed)
	})
	return changed, err
}

// followLatePreferences is followPreferences for the devices that a container gets at its start.
func (n *Node) followLatePreferences(ctx context.Context, late lateDevices) error {
	preferred := preferences{}
	for _, resource := range late.added {
		key := grantKey{late.pod, late.container, resource}
		ids, err := n.askLatePreference(ctx, key)
		if err != nil {
			return err
		}
		if len(ids) == 0 {
			continue
		}
		preferred[resource] = sets.New(ids...)
		err = n.store.Update(ctx, func(tx *ledger.Tx) error {
			if !key.maySwap(tx.Snapshot) {
				return nil
			}
			pool, _ := tx.Usage().Pool(resource)
			alone := devicemanager.Prefer(key.alone(tx.Snapshot), 0, pool, ids)
			var settled []v1.ResourceName
			for _, grant := range alone.Containers[0].Devices {
				other := grantKey{late.pod, late.container, grant.Resource}
				if !slices.Contains(late.added, grant.Resource) || !other.maySwap(tx.Snapshot) {
					settled = append(settled, grant.Resource)
				}
			}
			devicemanager.Pair(alone, 0, tx.Usage(), func(resource v1.ResourceName, device ledger.Device) bool {
				return slices.Contains(settled, resource) || preferred.has(resource, device)
			})
			pod := tx.Pod(late.pod).Clone()
			if pod.Policy().DevicePairing == class.Required && !devicemanager.SharesRootPorts(&alone.Containers[0]) {
				delete(preferred, resource)
				return nil
			}
			*pod.Container(late.container) = alone.Containers[0]
			return tx.Grant(pod)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) askLatePreference(ctx context.Context, key grantKey) ([]string, error) {
	s := n.Snapshot()
	pool, _ := s.Usage().Pool(key.resource)
	if !key.maySwap(s) || !pool.Plugin.Prefers {
		return nil, nil
	}
	choice, open := devicemanager.ChoiceFor(key.alone(s), 0, pool)
	if !open {
		return nil, nil
	}
	ids, err := n.plugins.Preferred(ctx, pool.Plugin, choice)
	if err != nil {
		return nil, n.startFailure(ctx, s.Pod(key.pod), key, "the device plugin failed", err)
	}
	return ids, nil
}

// alone returns the container as a pod of its own, so that no other container's devices are swapped.
func (k grantKey) alone(s *ledger.Snapshot) *ledger.Pod {
	return &ledger.Pod{Containers: []ledger.Container{*s.Pod(k.pod).Container(k.container)}}
}

// maySwap is false once the devices have been allocated, or if the container takes turns on them with another.
func (k grantKey) maySwap(s *ledger.Snapshot) bool {
	grant := k.grant(s)
	if grant == nil || grant.BootID != ledger.UnknownBoot {
		return false
	}
	pod := s.Pod(k.pod)
	pool, _ := s.Usage().Pool(k.resource)
	own := pool.Positions(grant.Devices)
	for i := range pod.Containers {
		other := pod.Containers[i].Grant(k.resource)
		if other != nil && other != grant && own.Intersects(pool.Positions(other.Devices)) {
			return false
		}
	}
	return true
}
