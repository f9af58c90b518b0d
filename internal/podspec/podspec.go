// Package podspec reads what several layers need to know of Kubernetes objects.
package podspec

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
)

// MaxContainers is the most containers that one pod may have.
const MaxContainers = 1000

// HintAnnotation has the place that a scheduler has planned for a pod. MaxHint is the longest that is read.
const (
	HintAnnotation = "berth/place"
	MaxHint        = 8 << 10
)

// IsExtended reports whether a resource is not one of Kubernetes' own, and so may be a device.
func IsExtended(name v1.ResourceName) bool {
	return strings.Contains(string(name), "/") && !strings.Contains(string(name), v1.ResourceDefaultNamespacePrefix)
}

// IsFinished reports whether a pod has ended for good, and so needs nothing.
func IsFinished(manifest *v1.Pod) bool {
	return manifest.Status.Phase == v1.PodSucceeded || manifest.Status.Phase == v1.PodFailed
}

// IsRunning reports whether a pod has started, and is not being deleted. It may be between two runs of a container.
func IsRunning(manifest *v1.Pod) bool {
	return manifest.Status.Phase == v1.PodRunning && manifest.DeletionTimestamp == nil
}

// Claim is a ResourceClaim that a manifest needs.
type Claim struct {
	// Name is what the pod calls it, and Claim its own name, which is empty until it has been made from its template.
	Name, Claim string
	// Generated is set if it was made for this pod, which must then own it.
	Generated bool
}

// Claims lists a manifest's claims, with that for its extended resources. It leaves out a template
// from which, by the pod's status, no claim needs to be made.
func Claims(manifest *v1.Pod) (claims []Claim) {
	for _, ref := range manifest.Spec.ResourceClaims {
		at := slices.IndexFunc(manifest.Status.ResourceClaimStatuses, func(s v1.PodResourceClaimStatus) bool { return s.Name == ref.Name })
		switch {
		case ref.ResourceClaimName != nil:
			claims = append(claims, Claim{Name: ref.Name, Claim: *ref.ResourceClaimName})
		case at < 0:
			claims = append(claims, Claim{Name: ref.Name, Generated: true})
		case manifest.Status.ResourceClaimStatuses[at].ResourceClaimName != nil:
			claims = append(claims, Claim{Name: ref.Name, Claim: *manifest.Status.ResourceClaimStatuses[at].ResourceClaimName, Generated: true})
		}
	}
	if extended := manifest.Status.ExtendedResourceClaimStatus; extended != nil {
		claims = append(claims, Claim{Name: extended.ResourceClaimName, Claim: extended.ResourceClaimName, Generated: true})
	}
	return claims
}

// Skips reads a device's skipNodeOperations.
func Skips(operations []resourceapi.SkipNodeOperation) (prepare, unprepare bool) {
	all := slices.Contains(operations, resourceapi.SkipNodeOperationAll)
	return all || slices.Contains(operations, resourceapi.SkipNodeOperationNodePrepareResources),
		all || slices.Contains(operations, resourceapi.SkipNodeOperationNodeUnprepareResources)
}
