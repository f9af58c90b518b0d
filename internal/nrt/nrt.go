// Package nrt has what the writer and the reader of a NodeResourceTopology object must agree on.
package nrt

import (
	"slices"

	"github.com/k8stopologyawareschedwg/podfingerprint"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/podspec"
)

// The names of attributes.
const (
	// View is a planner.View for scheduling, encoded, in base64.
	View              = "berthView"
	Fingerprint       = podfingerprint.Attribute
	FingerprintMethod = podfingerprint.AttributeMethod
)

// MethodFor says which pods to hash. Only those with exclusive resources, which saves writes, unless versions of
// NodeResourceTopologyMatch disagree on a pod. Some count any extended resource. Others count only those that the
// zones list, and not for a plain init container.
func MethodFor(pods []*v1.Pod, listed sets.Set[v1.ResourceName]) string {
	for _, pod := range pods {
		if !counts(pod, podfingerprint.MethodWithExclusiveResources) || pod.Status.QOSClass == v1.PodQOSGuaranteed {
			continue
		}
		if !requestsAny(pod.Spec.Containers, listed.Has) {
			return podfingerprint.MethodAll
		}
	}
	return podfingerprint.MethodWithExclusiveResources
}

// FingerprintOf hashes the names of the running pods.
func FingerprintOf(pods []*v1.Pod, method string) string {
	fingerprint := podfingerprint.NewFingerprint(len(pods))
	for _, pod := range pods {
		if counts(pod, method) {
			_ = fingerprint.Add(pod.Namespace, pod.Name) // it never fails
		}
	}
	return fingerprint.Sign()
}

func counts(pod *v1.Pod, method string) bool {
	if pod.Status.Phase != v1.PodRunning {
		return false
	}
	if method == podfingerprint.MethodAll {
		return true
	}
	isExclusive := func(name v1.ResourceName) bool {
		return podspec.IsExtended(name) || name == v1.ResourceMemory && pod.Status.QOSClass == v1.PodQOSGuaranteed
	}
	return requestsAny(pod.Spec.InitContainers, isExclusive) || requestsAny(pod.Spec.Containers, isExclusive)
}

func requestsAny(containers []v1.Container, matches func(v1.ResourceName) bool) bool {
	return slices.ContainsFunc(containers, func(c v1.Container) bool {
		for name := range c.Resources.Requests {
			if matches(name) {
				return true
			}
		}
		return false
	})
}
