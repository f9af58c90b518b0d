package nodeplan

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// whyUnpinned says what keeps a pod that looks as if it were meant to have CPUs of its own from having any.
// It returns nothing for any other pod.
func whyUnpinned(pod *v1.Pod, pinsPodLevel bool) string {
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	if whole := pod.Spec.Resources; whole != nil && len(whole.Limits)+len(whole.Requests) > 0 {
		if !pinsPodLevel && (looksPinned(*whole) || slices.ContainsFunc(containers, containerLooksPinned)) {
			return "it has pod-level resources, which need the feature gate PodLevelResourceManagers"
		}
		return ""
	}
	at := slices.IndexFunc(containers, containerLooksPinned)
	if at < 0 {
		return ""
	}
	for _, c := range containers {
		if flaw := flawOf(c.Resources); flaw != "" {
			return fmt.Sprintf("container %s %s, so the pod is not Guaranteed", c.Name, flaw)
		}
	}
	if cpus := containers[at].Resources.Limits.Cpu(); cpus.MilliValue()%1000 != 0 {
		return fmt.Sprintf("container %s asks for %v, which is no whole number of CPUs", containers[at].Name, cpus)
	}
	return ""
}

func containerLooksPinned(c v1.Container) bool { return looksPinned(c.Resources) }

// looksPinned is true of a CPU or more, with no room to burst.
func looksPinned(r v1.ResourceRequirements) bool {
	request, isSet := r.Requests[v1.ResourceCPU]
	return r.Limits.Cpu().MilliValue() >= 1000 && (!isSet || request.Equal(*r.Limits.Cpu()))
}

func flawOf(r v1.ResourceRequirements) string {
	if r.Limits.Cpu().IsZero() && r.Limits.Memory().IsZero() {
		return "has no limits"
	}
	for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
		limit := r.Limits[name]
		if limit.IsZero() {
			return fmt.Sprintf("has no %s among its limits", name)
		}
		if request, isSet := r.Requests[name]; isSet && !request.Equal(limit) {
			return fmt.Sprintf("requests %v of %s, and has a limit of %v", &request, name, &limit)
		}
	}
	return ""
}
