package room

// A driver lists a partitionable GPU once for each way to cut it, and those devices draw on the same counters.
// This file picks the ones that can be in use together, so that no part of a GPU is counted twice.

import (
	"cmp"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth/internal/resourceslice"
)

type (
	poolKey    struct{ driver, pool string }
	counterKey struct {
		poolKey

		set, name string
	}
	// counters are in thousandths.
	counters map[counterKey]int64
)

// A listedDevice is one entry of a slice.
type listedDevice struct {
	*resourceapi.Device

	key      resourceslice.Key
	consumes counters
}

// disjointDevices returns them in the order of their keys.
func disjointDevices(all []*resourceapi.ResourceSlice, isAllocated func(resourceslice.Key) bool) []listedDevice {
	devices, left := contentsOf(currentSlices(all))
	var chosen, others []listedDevice
	for _, device := range devices {
		if isAllocated(device.key) {
			left.subtract(device.consumes)
			chosen = append(chosen, device)
		} else {
			others = append(others, device)
		}
	}
	slices.SortStableFunc(others, func(a, b listedDevice) int { return cmp.Compare(b.consumes.sum(), a.consumes.sum()) })
	for _, device := range others {
		if left.covers(device.consumes) {
			left.subtract(device.consumes)
			chosen = append(chosen, device)
		}
	}
	slices.SortFunc(chosen, func(a, b listedDevice) int { return a.key.Compare(b.key) })
	return chosen
}

func poolOf(slice *resourceapi.ResourceSlice) poolKey {
	return poolKey{driver: slice.Spec.Driver, pool: slice.Spec.Pool.Name}
}

// currentSlices are those of the newest generation of each pool.
func currentSlices(all []*resourceapi.ResourceSlice) []*resourceapi.ResourceSlice {
	newest := map[poolKey]int64{}
	for _, slice := range all {
		newest[poolOf(slice)] = max(newest[poolOf(slice)], slice.Spec.Pool.Generation)
	}
	isOutdated := func(slice *resourceapi.ResourceSlice) bool { return slice.Spec.Pool.Generation < newest[poolOf(slice)] }
	return slices.DeleteFunc(slices.Clone(all), isOutdated)
}

func contentsOf(current []*resourceapi.ResourceSlice) (devices []listedDevice, shared counters) {
	shared = counters{}
	for _, slice := range current {
		pool := poolOf(slice)
		for _, set := range slice.Spec.SharedCounters {
			shared.add(pool, set.Name, set.Counters)
		}
		for i := range slice.Spec.Devices {
			device := listedDevice{Device: &slice.Spec.Devices[i], consumes: counters{}}
			device.key = resourceslice.Key{Driver: pool.driver, Pool: pool.pool, Device: device.Name}
			for _, consumed := range device.ConsumesCounters {
				device.consumes.add(pool, consumed.CounterSet, consumed.Counters)
			}
			devices = append(devices, device)
		}
	}
	return devices, shared
}

func (c counters) add(pool poolKey, set string, byName map[string]resourceapi.Counter) {
	for name, counter := range byName {
		c[counterKey{pool, set, name}] += counter.Value.MilliValue()
	}
}

func (c counters) subtract(other counters) {
	for key, amount := range other {
		c[key] -= amount
	}
}

func (c counters) covers(other counters) bool {
	for key, amount := range other {
		if amount > c[key] {
			return false
		}
	}
	return true
}

// sum mixes units. It serves only to put a whole before its parts.
func (c counters) sum() (sum int64) {
	for _, amount := range c {
		sum += amount
	}
	return sum
}
