package devicemanager

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/state"
)

// Choice is what a plugin may choose from for one container.
type Choice struct {
	Available   []string
	MustInclude []string
	Size        int
}

// ChoiceFor returns the choice for the container at index i of a reserved pod: what it has, and what
// is free on its nodes. It reports false if there is nothing to choose.
func ChoiceFor(pod *state.Pod, i int, pool state.DevicePool) (Choice, bool) {
	c := &pod.Containers[i]
	grant := c.Grant(pool.Resource)
	fixed := borrowed(pod, i, pool)
	choice := Choice{Available: grant.IDs(), MustInclude: sets.List(fixed), Size: len(grant.Devices)}
	if fixed.Len() == choice.Size {
		return Choice{}, false
	}
	for at := range pool.Free().All() {
		if device := pool.Devices[at]; serves(pool.Inventory, device.Nodes, c.Nodes) {
			choice.Available = append(choice.Available, device.ID)
		}
	}
	slices.Sort(choice.Available)
	return choice, len(choice.Available) > choice.Size
}

// borrowed returns the ids on which an init container takes turns with a container that chooses
// before it: a sidecar, an app, or an earlier init container.
func borrowed(pod *state.Pod, i int, pool state.DevicePool) sets.Set[string] {
	others := sets.New[string]()
	if pod.Containers[i].Kind != state.Init {
		return others
	}
	for j := range pod.Containers {
		if grant := pod.Containers[j].Grant(pool.Resource); grant != nil && (j < i || pod.Containers[j].Kind != state.Init) {
			others.Insert(grant.IDs()...)
		}
	}
	return others.Intersection(sets.New(pod.Containers[i].Grant(pool.Resource).IDs()...))
}

// Prefer returns the pod with the container at index i moved to the preferred devices, as far as the
// preference is sound: ids that are unknown, taken, unhealthy, repeated, on other nodes or too many
// are passed over. Init containers that take turns on a device move with it.
func Prefer(pod *state.Pod, i int, pool state.DevicePool, preferred []string) *state.Pod {
	pod = pod.Clone()
	grant, free := pod.Containers[i].Grant(pool.Resource), pool.Free()
	own, keep := sets.New(grant.IDs()...), borrowed(pod, i, pool)
	var wanted []state.Device
	for _, id := range preferred {
		at, listed := pool.Position(id)
		switch {
		case keep.Len() == own.Len() || keep.Has(id):
		case own.Has(id):
			keep.Insert(id)
		case listed && free.Has(at) && serves(pool.Inventory, pool.Devices[at].Nodes, pod.Containers[i].Nodes):
			keep.Insert(id)
			wanted = append(wanted, pool.Devices[at])
		}
	}

	// users lists, for each device that may be given up, the containers that have it.
	users := map[string][]*state.Container{}
	for j := range pod.Containers {
		if other := pod.Containers[j].Grant(pool.Resource); other != nil {
			for _, device := range other.Devices {
				users[device.ID] = append(users[device.ID], &pod.Containers[j])
			}
		}
	}
	spare := slices.DeleteFunc(slices.Clone(grant.Devices), func(d state.Device) bool { return keep.Has(d.ID) })
	slices.Reverse(spare)
	exchanges := map[string]state.Device{}
	for _, device := range wanted {
		misaligned := func(c *state.Container) bool { return !serves(pool.Inventory, device.Nodes, c.Nodes) }
		if at := slices.IndexFunc(spare, func(old state.Device) bool { return !slices.ContainsFunc(users[old.ID], misaligned) }); at >= 0 {
			exchanges[spare[at].ID] = device
			spare = slices.Delete(spare, at, at+1)
		}
	}
	exchange(pod, pool, exchanges)
	return pod
}

func exchange(pod *state.Pod, pool state.DevicePool, exchanges map[string]state.Device) {
	for j := range pod.Containers {
		grant := pod.Containers[j].Grant(pool.Resource)
		if grant == nil {
			continue
		}
		grant.Devices = slices.Clone(grant.Devices)
		for k, old := range grant.Devices {
			if device, exchanged := exchanges[old.ID]; exchanged {
				grant.Devices[k] = device
			}
		}
		slices.SortFunc(grant.Devices, func(a, b state.Device) int { return cmp.Compare(a.ID, b.ID) })
	}
}
