package nodeplan

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/cli/manifests"
	"github.com/berth/berth/internal/ledger"
)

// Surprises says where a pod has got less than its author is likely to expect. The entry is nil for a pod of which
// the planner has taken no notice.
func Surprises(w *manifests.Workload, entry *ledger.Pod, pinsPodLevel bool) (notices []string) {
	if name := w.Pod.Annotations[class.Annotation]; name != "" && entry != nil && entry.ClassName() == "" {
		notices = append(notices, fmt.Sprintf("the class %.100q is ignored, since none is defined; see --berth-config", name))
	}
	if why := whyUnpinned(w.Pod, pinsPodLevel); why != "" && (entry == nil || entry.CPUs().IsEmpty()) {
		notices = append(notices, fmt.Sprintf("%s gets no CPUs of its own: %s", w, why))
	}
	return notices
}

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
