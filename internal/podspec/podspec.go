// Package podspec reads what several layers need to know of Kubernetes objects.
package podspec

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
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

// IsMemory reports whether a resource is regular memory or huge pages.
func IsMemory(name v1.ResourceName) bool {
	return name == v1.ResourceMemory || strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix)
}

// HasPodLevelResources reports whether the pod itself asks for CPUs, memory or huge pages.
func HasPodLevelResources(manifest *v1.Pod) bool {
	own := manifest.Spec.Resources
	if own == nil {
		return false
	}
	for _, list := range []v1.ResourceList{own.Requests, own.Limits} {
		for name := range list {
			if name == v1.ResourceCPU || IsMemory(name) {
				return true
			}
		}
	}
	return false
}

// IsFinished reports whether a pod has ended for good, and so needs nothing.
func IsFinished(manifest *v1.Pod) bool {
	return manifest.Status.Phase == v1.PodSucceeded || manifest.Status.Phase == v1.PodFailed
}

// IsMirror reports whether a pod only stands for a static one.
func IsMirror(manifest *v1.Pod) bool {
	_, isMirror := manifest.Annotations[v1.MirrorPodAnnotationKey]
	return isMirror
}

// RuntimeUID returns the UID under which a node knows a pod. That of a static pod is not its mirror's.
func RuntimeUID(manifest *v1.Pod) types.UID {
	if uid := manifest.Annotations[v1.MirrorPodAnnotationKey]; uid != "" {
		return types.UID(uid)
	}
	return manifest.UID
}

// IsRunning reports whether a pod has started, and is not being deleted. It may be between two runs of a container.
func IsRunning(manifest *v1.Pod) bool {
	return manifest.Status.Phase == v1.PodRunning && manifest.DeletionTimestamp == nil
}

// The limits on all the pods of one dry run together.
const (
	maxBatchContainers = 100_000
	maxBatchBytes      = 64 << 20
)

// A Batch adds up the pods of one dry run. The zero value is empty.
type Batch struct{ containers, bytes int64 }

// Add counts so many copies of a pod whose encoding has that size, and returns an error beyond a limit.
func (b *Batch) Add(pod *v1.Pod, size, copies int) error {
	b.containers += int64(copies) * int64(len(pod.Spec.InitContainers)+len(pod.Spec.Containers))
	b.bytes += int64(copies) * int64(size)
	switch {
	case b.containers > maxBatchContainers:
		return fmt.Errorf("the pods together are beyond the limit of %d containers", maxBatchContainers)
	case b.bytes > maxBatchBytes:
		return fmt.Errorf("the pods together expand beyond the limit of %d MiB", maxBatchBytes>>20)
	default:
		return nil
	}
}
