package devicemanager

import (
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

// A chooser is one container of a reserved pod. Containers choose in the order of [state.Pod.InitsLast].
type chooser struct {
	holders
	container *state.Container
	grant     *state.DeviceGrant
	// settled are the ids of the containers that have chosen before.
	settled sets.Set[string]
}

func newChooser(pod *state.Pod, i int, pool state.DevicePool) chooser {
	c := chooser{holders: holdersOf(pod, pool), container: &pod.Containers[i], settled: sets.New[string]()}
	c.grant = c.container.Grant(pool.Resource)
	for j := range pod.InitsLast() {
		if j == i {
			break
		}
		if grant := pod.Containers[j].Grant(pool.Resource); grant != nil {
			c.settled.Insert(grant.IDs()...)
		}
	}
	return c
}

// borrowed returns the ids on which an init container takes turns with one that has chosen before.
func (c chooser) borrowed() sets.Set[string] {
	return c.settled.Intersection(sets.New(c.grant.IDs()...))
}

// canTake reports whether a device is on the container's nodes, and is free or only pencilled in for later containers.
func (c chooser) canTake(at int) bool {
	device := c.pool.Devices[at]
	pencilled := c.pool.Healthy.Has(at) && len(c.byID[device.ID]) > 0 && !c.settled.Has(device.ID)
	return (c.free.Has(at) || pencilled) && serves(c.pool.Inventory, device.Nodes, c.container.Nodes)
}

// ChoiceFor returns the choice for the container at index i of a reserved pod: what it has, what is
// free on its nodes, and what later containers would swap with it. It reports false if there is nothing to choose.
func ChoiceFor(pod *state.Pod, i int, pool state.DevicePool) (Choice, bool) {
	c := newChooser(pod, i, pool)
	fixed := c.borrowed()
	choice := Choice{MustInclude: sets.List(fixed), Size: len(c.grant.Devices)}
	if fixed.Len() == choice.Size {
		return Choice{}, false
	}
	available := sets.New(c.grant.IDs()...)
	for at := range c.free.Union(pool.Positions(pod.Devices(pool.Resource))).All() {
		id := pool.Devices[at].ID
		inReturn := func(own state.Device) bool { return !fixed.Has(own.ID) && c.canReplace(id, own) }
		if c.canTake(at) && slices.ContainsFunc(c.grant.Devices, inReturn) {
			available.Insert(id)
		}
	}
	choice.Available = sets.List(available)
	return choice, len(choice.Available) > choice.Size
}

// Prefer returns the pod with the container at index i moved to the preferred devices, as far as the
// preference is sound: ids that are unknown, taken, unhealthy, repeated, on other nodes or too many
// are passed over. Init containers that take turns on a device move with it, and a later container
// that loses one gets the one that was given up.
func Prefer(pod *state.Pod, i int, pool state.DevicePool, preferred []string) *state.Pod {
	pod = pod.Clone()
	c := newChooser(pod, i, pool)
	own, keep := sets.New(c.grant.IDs()...), c.borrowed()
	var wanted []state.Device
	for _, id := range preferred {
		at, listed := pool.Position(id)
		switch {
		case keep.Len() == own.Len() || keep.Has(id):
		case own.Has(id):
			keep.Insert(id)
		case listed && c.canTake(at):
			keep.Insert(id)
			wanted = append(wanted, pool.Devices[at])
		}
	}

	spare := slices.DeleteFunc(slices.Clone(c.grant.Devices), func(d state.Device) bool { return keep.Has(d.ID) })
	slices.Reverse(spare)
	exchanges := map[string]state.Device{}
	for _, device := range wanted {
		swappable := func(old state.Device) bool { return c.canReplace(old.ID, device) && c.canReplace(device.ID, old) }
		if at := slices.IndexFunc(spare, swappable); at >= 0 {
			exchanges[spare[at].ID] = device
			exchanges[device.ID] = spare[at]
			spare = slices.Delete(spare, at, at+1)
		}
	}
	exchange(pod, pool, exchanges)
	return pod
}
