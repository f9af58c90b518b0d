package testpod

import v1 "k8s.io/api/core/v1"

// Using gives the pod the claims, and has its first container use them.
func Using(pod *v1.Pod, claims ...string) *v1.Pod {
	for _, name := range claims {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, v1.PodResourceClaim{Name: name, ResourceClaimName: &name})
		resources := &pod.Spec.Containers[0].Resources
		resources.Claims = append(resources.Claims, v1.ResourceClaim{Name: name})
	}
	return pod
}
