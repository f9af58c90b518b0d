package dra

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/internal/resourceslice"
	"github.com/berth/berth/topology"
)

// Locate returns where the devices of a pod's claims lie, for berth.NearClaims or berth.Near. It reads the attributes
// numaNode, pcieRoot and pciBusID, and dra.net's numaNode and pciAddress, and passes over a device that has none of them.
// With an error, it still returns the devices of the claims that it could read.
func Locate(ctx context.Context, claims Claims, published []resourceapi.ResourceSlice, manifest *v1.Pod) (found []topology.OutsideDevice, err error) {
	pod, err := ledger.NewPod(manifest)
	if err != nil {
		return nil, err
	}
	places := resourceslice.Places{}
	for i := range published {
		places.Add(&published[i])
	}
	for _, ref := range podspec.Claims(manifest) {
		claim, readErr := ref.Read(ctx, claims, manifest)
		if err = errors.Join(err, readErr); readErr != nil {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			key := resourceslice.Key{Driver: result.Driver, Pool: result.Pool, Device: result.Device}
			for _, c := range pod.Containers {
				device := places.Device(key, ref.Claim, c.Name)
				isLocated := !device.Nodes.IsEmpty() || device.PCI != ""
				if isLocated && c.Uses(ref.Name, result.Request) {
					found = append(found, device)
				}
			}
		}
	}
	return found, err
}
