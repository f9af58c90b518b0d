package dra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
)

// The faults of a claim itself, to test for with errors.Is.
var (
	ErrUnallocated = errors.New("it is not allocated")
	ErrNotReserved = errors.New("it is not reserved for the pod")
	// ErrReplaced: the node still has another claim of that name, or another allocation of this one.
	ErrReplaced = errors.New("it has been replaced, and its predecessor is still in use on this node")
)

// resolve reads a pod's claims, and returns each once, as it would first be recorded.
func (m *Manager) resolve(ctx context.Context, pod *v1.Pod) (claims []*ledger.Claim, err error) {
	ctx, cancel := context.WithTimeout(ctx, m.config.Timeout)
	defer cancel()
	for _, ref := range podspec.Claims(pod) {
		claim, err := read(ctx, m.config.Claims, pod, ref)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(claims, func(c *ledger.Claim) bool { return c.UID == claim.UID }) {
			claims = append(claims, newRecord(claim))
		}
	}
	return claims, nil
}

// read returns a claim that is allocated, and that the pod may use.
func read(ctx context.Context, source Claims, pod *v1.Pod, ref podspec.Claim) (*resourceapi.ResourceClaim, error) {
	if ref.Claim == "" {
		return nil, fmt.Errorf("claim %q has yet to be made from its template", ref.Name)
	}
	claim, err := source.ResourceClaim(ctx, pod.Namespace, ref.Claim)
	switch {
	case err != nil:
	case claim == nil || claim.UID == "" || claim.Name != ref.Claim:
		err = errors.New("the host returned no claim of that name with a UID")
	case ref.Generated && !metav1.IsControlledBy(claim, pod):
		err = fmt.Errorf("%w: it was made for another", ErrNotReserved)
	case claim.Status.Allocation == nil:
		err = ErrUnallocated
	case !slices.ContainsFunc(claim.Status.ReservedFor, func(r resourceapi.ResourceClaimConsumerReference) bool { return r.UID == pod.UID }):
		err = ErrNotReserved
	default:
		return claim, nil
	}
	return nil, fmt.Errorf("claim %s/%s: %w", pod.Namespace, ref.Claim, err)
}

func newRecord(claim *resourceapi.ResourceClaim) *ledger.Claim {
	record := &ledger.Claim{UID: claim.UID, Namespace: claim.Namespace, Name: claim.Name, Phase: ledger.ClaimPreparing}
	for _, result := range claim.Status.Allocation.Devices.Results {
		device := ledger.ClaimDevice{Pool: result.Pool, Name: result.Device, Requests: []string{result.Request}}
		if result.ShareID != nil {
			device.ShareID = string(*result.ShareID)
		}
		record.Allocation = append(record.Allocation, strings.TrimSuffix(strings.Join([]string{result.Driver, device.Pool, device.Name, device.ShareID}, "/"), "/"))

		own := ledger.ClaimDriver{Name: result.Driver}
		own.SkipPrepare, own.SkipUnprepare = podspec.Skips(result.SkipNodeOperations)
		at, known := slices.BinarySearchFunc(record.Drivers, own, func(a, b ledger.ClaimDriver) int { return cmp.Compare(a.Name, b.Name) })
		if !known {
			record.Drivers = slices.Insert(record.Drivers, at, own)
		}
		// A call is skipped only if all the driver's devices say so.
		driver := &record.Drivers[at]
		driver.SkipPrepare, driver.SkipUnprepare = driver.SkipPrepare && own.SkipPrepare, driver.SkipUnprepare && own.SkipUnprepare
		driver.Devices = append(driver.Devices, device)
	}
	slices.Sort(record.Allocation)
	return record
}
