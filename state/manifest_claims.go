package state

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// PodClaim is a ResourceClaim that a manifest needs.
type PodClaim struct {
	// Name is what the pod calls it, and Claim is as in ClaimRef.
	Name, Claim string
	// Generated is set if it was made for this pod, which must then own it.
	Generated bool
}

// PodClaims lists a manifest's claims, with that for its extended resources. It leaves out a template
// from which, by the pod's status, no claim needs to be made.
func PodClaims(manifest *v1.Pod) (claims []PodClaim) {
	for _, ref := range manifest.Spec.ResourceClaims {
		at := slices.IndexFunc(manifest.Status.ResourceClaimStatuses, func(s v1.PodResourceClaimStatus) bool { return s.Name == ref.Name })
		switch {
		case ref.ResourceClaimName != nil:
			claims = append(claims, PodClaim{Name: ref.Name, Claim: *ref.ResourceClaimName})
		case at < 0:
			claims = append(claims, PodClaim{Name: ref.Name, Generated: true})
		case manifest.Status.ResourceClaimStatuses[at].ResourceClaimName != nil:
			claims = append(claims, PodClaim{Name: ref.Name, Claim: *manifest.Status.ResourceClaimStatuses[at].ResourceClaimName, Generated: true})
		}
	}
	if extended := manifest.Status.ExtendedResourceClaimStatus; extended != nil {
		claims = append(claims, PodClaim{Name: extended.ResourceClaimName, Claim: extended.ResourceClaimName, Generated: true})
	}
	return claims
}

// readClaims notes a container's claims. An extended resource that a claim backs is no device plugin's.
func (c *Container) readClaims(manifest *v1.Pod, spec *v1.Container, claims []PodClaim) {
	for _, use := range spec.Resources.Claims {
		if at := slices.IndexFunc(claims, func(claim PodClaim) bool { return claim.Name == use.Name }); at >= 0 {
			c.Claims = append(c.Claims, ClaimRef{Name: use.Name, Claim: claims[at].Claim, Request: use.Request})
		}
	}
	extended := manifest.Status.ExtendedResourceClaimStatus
	if extended == nil {
		return
	}
	for _, mapping := range extended.RequestMappings {
		if mapping.ContainerName == c.Name {
			c.Claims = append(c.Claims, ClaimRef{Name: extended.ResourceClaimName, Claim: extended.ResourceClaimName, Request: mapping.RequestName})
			c.Demand.Devices = slices.DeleteFunc(c.Demand.Devices, func(a Amount) bool { return string(a.Resource) == mapping.ResourceName })
		}
	}
}
