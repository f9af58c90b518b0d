package simulate

import (
	"context"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/berth/berth/internal/podspec"
)

// AddClaim does nothing if the scheduler has a claim of that name.
func (s *Scheduler) AddClaim(ctx context.Context, claim *resourceapi.ResourceClaim) error {
	isKnown := func() bool {
		_, err := s.framework.SharedDRAManager().ResourceClaims().Get(claim.Namespace, claim.Name)
		return err == nil
	}
	if isKnown() {
		return nil
	}
	return s.add(ctx, claim, isKnown)
}

// fullClaimOf names a claim that can be reserved for no further pod, or returns "". The real scheduler learns of that
// only when the API server refuses its write.
func (s *Scheduler) fullClaimOf(pod *v1.Pod) string {
	for _, ref := range podspec.Claims(pod) {
		claim, err := s.framework.SharedDRAManager().ResourceClaims().Get(pod.Namespace, ref.Claim)
		isFull := err == nil && len(claim.Status.ReservedFor) >= resourceapi.ResourceClaimReservedForMaxSize
		if isFull && !resourceclaim.IsReservedForPod(pod, claim, false) {
			return claim.Name
		}
	}
	return ""
}

// allocateClaims writes the reserved devices and the pod into its claims, so that other pods can share them.
// A claim for extended resources stays in flight, where its devices count as taken.
func (s *Scheduler) allocateClaims(pod *v1.Pod) (devices int, _ error) {
	claims := s.framework.SharedDRAManager().ResourceClaims()
	for _, ref := range podspec.Claims(pod) {
		claim, err := claims.Get(pod.Namespace, ref.Claim)
		if err != nil {
			return 0, err
		}
		claim = claim.DeepCopy()
		if allocation := claims.GetPendingAllocation(claim.UID); allocation != nil {
			claim.Status.Allocation = allocation
		}
		user := resourceapi.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID}
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, user)
		if err := claims.AssumeClaimAfterAPICall(claim); err != nil {
			return 0, err
		}
		claims.MaybeRemoveClaimPendingAllocation(claim.UID, true)
		if claim.Status.Allocation != nil {
			devices += len(claim.Status.Allocation.Devices.Results)
		}
	}
	return devices, nil
}
