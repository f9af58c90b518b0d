package nodeplan

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// keptApartBy names what keeps two copies of a pod off one node, or returns "" if nothing surely does.
func keptApartBy(pod *v1.Pod) string {
	if hasHostPort(pod) {
		return "host port"
	}
	affinity := pod.Spec.Affinity
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return ""
	}
	repels := func(term v1.PodAffinityTerm) bool { return selectsOwnCopies(term, pod) }
	if slices.ContainsFunc(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, repels) {
		return "pod anti-affinity"
	}
	return ""
}

// hasHostPort leaves out plain init containers, as the scheduler does.
func hasHostPort(pod *v1.Pod) bool {
	isPlainInit := func(c v1.Container) bool { return c.RestartPolicy == nil }
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), isPlainInit)
	isOnHost := func(port v1.ContainerPort) bool { return port.HostPort > 0 || pod.Spec.HostNetwork }
	return slices.ContainsFunc(append(sidecars, pod.Spec.Containers...), func(c v1.Container) bool {
		return slices.ContainsFunc(c.Ports, isOnHost)
	})
}

// revisionLabels are added by a controller, and are the same for all its replicas.
var revisionLabels = []string{"pod-template-hash", "controller-revision-hash"}

// selectsOwnCopies holds for any topology key, since two pods on one node are in one zone too.
func selectsOwnCopies(term v1.PodAffinityTerm, pod *v1.Pod) bool {
	mayDiffer := func(key string) bool { return pod.Labels[key] == "" && !slices.Contains(revisionLabels, key) }
	if len(term.MismatchLabelKeys) > 0 || slices.ContainsFunc(term.MatchLabelKeys, mayDiffer) {
		return false
	}
	isInNamespace := len(term.Namespaces) == 0 && term.NamespaceSelector == nil ||
		slices.Contains(term.Namespaces, pod.Namespace) ||
		selects(term.NamespaceSelector, labels.Set{v1.LabelMetadataName: pod.Namespace})
	return isInNamespace && selects(term.LabelSelector, pod.Labels)
}

func selects(given *metav1.LabelSelector, set labels.Set) bool {
	selector, err := metav1.LabelSelectorAsSelector(given)
	return err == nil && selector.Matches(set)
}
