package room

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/resourceslice"
	"github.com/berth/berth/scheduler/internal/snapshot"
)

// DRA has what a cluster has done with the devices that its drivers list.
type DRA struct {
	// claims has those of each device that is allocated, wholly or in part.
	claims     map[resourceslice.Key][]*resourceapi.ResourceClaim
	taintRules []resourceapi.DeviceTaintRule
}

// DRAOf leaves out claims for admin access, which take nothing.
func DRAOf(cluster *snapshot.Cluster) DRA {
	claims := map[resourceslice.Key][]*resourceapi.ResourceClaim{}
	for i := range cluster.Claims {
		claim := &cluster.Claims[i]
		if claim.Status.Allocation == nil {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			if !ptr.Deref(result.AdminAccess, false) {
				key := resourceslice.Key{Driver: result.Driver, Pool: result.Pool, Device: result.Device}
				claims[key] = append(claims[key], claim)
			}
		}
	}
	return DRA{claims: claims, taintRules: cluster.TaintRules}
}

// A Device is one of a node's DRA devices. It has no NUMA nodes if they are not known.
type Device struct {
	ledger.OutsideDevice

	// IsFree is false for one that is allocated or tainted.
	IsFree bool
	// Pods are those for which its claims are reserved.
	Pods []types.UID
}

// IsOf reports whether the pod has the device.
func (d Device) IsOf(pod *v1.Pod) bool { return slices.Contains(d.Pods, pod.UID) }

// DevicesOf returns a node's, by driver and name. Of partitions that overlap, it has those that are allocated, and the
// largest that fit beside them.
func (d DRA) DevicesOf(node *snapshot.Node) (devices []Device) {
	places := resourceslice.Places{}
	for _, slice := range node.Slices {
		places.Add(slice)
	}
	isAllocated := func(key resourceslice.Key) bool { return d.claims[key] != nil }
	for _, listed := range disjointDevices(node.Slices, isAllocated) {
		device := Device{OutsideDevice: ledger.NewOutsideDevice(places.Device(listed.key, "", ""))}
		device.IsFree = !isAllocated(listed.key) && !d.isTainted(listed)
		if node.View != nil {
			device.Locate(node.View.Snapshot().Allocatable().Layout)
		}
		for _, claim := range d.claims[listed.key] {
			device.Claim = claim.Name
			for _, user := range claim.Status.ReservedFor {
				device.Pods = append(device.Pods, user.UID)
			}
		}
		devices = append(devices, device)
	}
	return devices
}

func (d DRA) isTainted(device listedDevice) bool {
	for _, rule := range d.taintRules {
		if selects(rule.Spec.DeviceSelector, device.key) && keepsClaimsOff(rule.Spec.Taint) {
			return true
		}
	}
	return slices.ContainsFunc(device.Taints, keepsClaimsOff)
}

func keepsClaimsOff(taint resourceapi.DeviceTaint) bool {
	return taint.Effect == resourceapi.DeviceTaintEffectNoSchedule || taint.Effect == resourceapi.DeviceTaintEffectNoExecute
}

func selects(selector *resourceapi.DeviceTaintSelector, key resourceslice.Key) bool {
	return selector != nil &&
		ptr.Deref(selector.Driver, key.Driver) == key.Driver &&
		ptr.Deref(selector.Pool, key.Pool) == key.Pool &&
		ptr.Deref(selector.Device, key.Device) == key.Device
}
