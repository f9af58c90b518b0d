// Package stops finds the pods that are in a long graceful stop.
package stops

import (
	"context"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/agent/internal/apiclient"
)

// usualGrace is Kubernetes' default, in seconds. A stop within it is not worth leaving new containers unpinned for.
const usualGrace = v1.DefaultTerminationGracePeriodSeconds

// FindSlow returns a pod with a container that is being stopped and has a long grace period, or nil.
//
// A deletion shows in the pod. An eviction by the kubelet, a failed probe or a changed static pod shows only in the
// kubelet's event. Events are read only for the namespaces that have pods with long grace periods on this node.
func FindSlow(ctx context.Context, api *apiclient.Client, pods []*v1.Pod) *v1.Pod {
	candidates := map[string][]*v1.Pod{} // by namespace
	for _, pod := range pods {
		if longestGrace(pod) <= usualGrace || len(runningContainers(pod)) == 0 {
			continue
		}
		if pod.DeletionTimestamp != nil {
			return pod
		}
		candidates[pod.Namespace] = append(candidates[pod.Namespace], pod)
	}
	for namespace, pods := range candidates {
		events, err := api.Events(ctx, namespace, "Killing")
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot learn whether the kubelet is stopping containers", "namespace", namespace)
			continue
		}
		for _, pod := range pods {
			if slices.ContainsFunc(events, func(event v1.Event) bool { return isStopUnderWay(event, pod) }) {
				return pod
			}
		}
	}
	return nil
}

// longestGrace is in seconds.
func longestGrace(pod *v1.Pod) int64 {
	if pod.DeletionGracePeriodSeconds != nil {
		return *pod.DeletionGracePeriodSeconds
	}
	longest := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, usualGrace)
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, probe := range []*v1.Probe{c.LivenessProbe, c.StartupProbe} {
			if probe != nil {
				longest = max(longest, ptr.Deref(probe.TerminationGracePeriodSeconds, 0))
			}
		}
	}
	return longest
}

func runningContainers(pod *v1.Pod) []v1.ContainerStatus {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	return slices.DeleteFunc(statuses, func(c v1.ContainerStatus) bool { return c.State.Running == nil })
}

// isStopUnderWay reports whether an event is about a container that still runs, and its grace period is not over.
func isStopUnderWay(event v1.Event, pod *v1.Pod) bool {
	began := event.LastTimestamp.Time
	if event.InvolvedObject.UID != pod.UID || time.Since(began).Seconds() > float64(longestGrace(pod)) {
		return false
	}
	return slices.ContainsFunc(runningContainers(pod), func(c v1.ContainerStatus) bool {
		return strings.HasSuffix(event.InvolvedObject.FieldPath, "{"+c.Name+"}") && began.After(c.State.Running.StartedAt.Time)
	})
}
