package scheduler

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"
)

// hiding returns the slices and the taken devices for a dry run that must not allocate some of the node's devices.
// A hidden device stays in its slice and counts as taken, or a request for all the matching devices would get fewer.
func (s *steering) hiding(isHidden func(position int) bool) ([]*resourceapi.ResourceSlice, structured.AllocatedState) {
	taken := *s.all.allocated
	taken.AllocatedDevices = s.takenOnNetwork()
	hidden := sets.New[structured.DeviceID]()
	for at, d := range s.list {
		if s.taken.Has(at) {
			taken.AllocatedDevices.Insert(d.id)
		} else if isHidden(at) {
			taken.AllocatedDevices.Insert(d.id)
			hidden.Insert(d.id)
		}
	}
	published := slices.Clone(s.all.published[""])
	for _, slice := range s.published {
		published = append(published, s.withoutCountersOf(hidden, slice))
	}
	return published, taken
}

// withoutCountersOf keeps hidden partitions from using up their device's counters. Partitions overlap, and the
// allocator gives out nothing from a pool in which any counter is overdrawn.
func (s *steering) withoutCountersOf(hidden sets.Set[structured.DeviceID], slice *resourceapi.ResourceSlice) *resourceapi.ResourceSlice {
	changed := *slice
	changed.Spec.Devices = slices.Clone(slice.Spec.Devices)
	for i := range changed.Spec.Devices {
		d := &changed.Spec.Devices[i]
		id := idOf(slice, d)
		if len(d.ConsumesCounters) > 0 && hidden.Has(id) && !s.all.partlyTaken.Has(id) {
			d.ConsumesCounters = nil
		}
	}
	return &changed
}

// takenOnNetwork returns the allocated devices of the slices that are not of one node.
func (s *steering) takenOnNetwork() sets.Set[structured.DeviceID] {
	taken := sets.New[structured.DeviceID]()
	for _, slice := range s.all.published[""] {
		for i := range slice.Spec.Devices {
			if id := idOf(slice, &slice.Spec.Devices[i]); s.all.allocated.AllocatedDevices.Has(id) {
				taken.Insert(id)
			}
		}
	}
	return taken
}

func idOf(slice *resourceapi.ResourceSlice, d *resourceapi.Device) structured.DeviceID {
	return structured.MakeDeviceID(slice.Spec.Driver, slice.Spec.Pool.Name, d.Name)
}
