package ledger

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/podspec"
)

// readClaims notes a container's claims. An extended resource that a claim backs is no device plugin's.
func (c *Container) readClaims(manifest *v1.Pod, spec *v1.Container, claims []podspec.Claim) {
	for _, use := range spec.Resources.Claims {
		if at := slices.IndexFunc(claims, func(claim podspec.Claim) bool { return claim.Name == use.Name }); at >= 0 {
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
