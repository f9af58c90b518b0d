package podspec

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/clip"
)

// The faults that Read finds in a claim.
var (
	ErrUnallocated = errors.New("it is not allocated")
	ErrNotReserved = errors.New("it is not reserved for the pod")
)

type claimSource interface {
	ResourceClaim(ctx context.Context, namespace, name string) (*resourceapi.ResourceClaim, error)
}

// Read returns the ResourceClaim, if it is allocated and the pod may use it.
func (ref Claim) Read(ctx context.Context, source claimSource, pod *v1.Pod) (*resourceapi.ResourceClaim, error) {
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
	return nil, fmt.Errorf("claim %s/%s: %w", pod.Namespace, ref.Claim, clip.Error(err))
}
