package room

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/resourceslice"
	"github.com/berth/berth/scheduler/internal/snapshot"
)

// Claims has the claim of each DRA device that is allocated, wholly or in part.
type Claims map[resourceslice.Key][]*resourceapi.ResourceClaim

// ClaimsOf leaves out claims for admin access, which take nothing.
func ClaimsOf(cluster *snapshot.Cluster) Claims {
	claims := Claims{}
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
	return claims
}

// A Device is one of a node's DRA devices. It has no NUMA nodes if they are not known.
type Device struct {
	ledger.OutsideDevice

	IsFree bool
	// Pods are those for which its claims are reserved.
	Pods []types.UID
}

// IsOf reports whether the pod has the device.
func (d Device) IsOf(pod *v1.Pod) bool { return slices.Contains(d.Pods, pod.UID) }

// DevicesOf returns a node's, by driver and name.
func (c Claims) DevicesOf(node *snapshot.Node) (devices []Device) {
	places := resourceslice.Places{}
	for _, slice := range node.Slices {
		places.Add(slice)
	}
	for _, key := range slices.SortedFunc(maps.Keys(places), resourceslice.Key.Compare) {
		device := Device{OutsideDevice: ledger.NewOutsideDevice(places.Device(key, "", "")), IsFree: c[key] == nil}
		if node.View != nil {
			device.Locate(node.View.Snapshot().Allocatable().Layout)
		}
		for _, claim := range c[key] {
			device.Claim = claim.Name
			for _, user := range claim.Status.ReservedFor {
				device.Pods = append(device.Pods, user.UID)
			}
		}
		devices = append(devices, device)
	}
	return devices
}
