package manifests

// The API server and its admission plugins change a pod before any scheduler or node sees it. This file makes those
// of the changes that bear on a place.

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
)

// Admit completes the workloads' pods from the input's objects, and from a cluster's, which may be none.
// An error is the input's fault.
func (in *Input) Admit(cluster Objects) error {
	priorityClasses := slices.Concat(cluster.PriorityClasses, in.PriorityClasses)
	a := admission{
		limitRanges:     map[string][]*v1.LimitRange{},
		runtimeClasses:  ByName(slices.Concat(cluster.RuntimeClasses, in.RuntimeClasses)),
		priorityClasses: ByName(priorityClasses),
		networks:        ByName(slices.Concat(cluster.Networks, in.Networks)),
	}
	for _, limits := range ByName(slices.Concat(cluster.LimitRanges, in.LimitRanges)) {
		a.limitRanges[limits.Namespace] = append(a.limitRanges[limits.Namespace], limits)
	}
	for _, ranges := range a.limitRanges {
		slices.SortFunc(ranges, func(a, b *v1.LimitRange) int { return strings.Compare(a.Name, b.Name) })
	}
	for i, class := range priorityClasses {
		if class.GlobalDefault {
			a.priorityClasses[types.NamespacedName{}] = &priorityClasses[i]
		}
	}
	for _, w := range in.Workloads {
		a.setDefaults(w.Pod)
		a.setPriority(w.Pod)
		if !a.applyRuntimeClass(w.Pod) {
			const form = "%s: its RuntimeClass %.253s is not among the objects, so any overhead is left out"
			in.Notices = append(in.Notices, fmt.Sprintf(form, w, *w.Pod.Spec.RuntimeClassName))
		}
		if err := a.attachNetworks(w); err != nil {
			return fmt.Errorf("%s: %w", w, err)
		}
		if _, err := ledger.NewPod(w.Pod); err != nil {
			return err
		}
		if err := a.validate(w.Pod); err != nil {
			return fmt.Errorf("%s: the API server would refuse its pods: %w", w, err)
		}
	}
	return nil
}

type admission struct {
	// limitRanges are by namespace.
	limitRanges    map[string][]*v1.LimitRange
	runtimeClasses map[types.NamespacedName]*nodev1.RuntimeClass
	// priorityClasses has the default under the empty name.
	priorityClasses map[types.NamespacedName]*schedulingv1.PriorityClass
	networks        map[types.NamespacedName]*metav1.PartialObjectMetadata
}

// ByName indexes a list. Of objects with the same name, it has the last.
func ByName[T any, Object interface {
	*T
	metav1.Object
}](list []T) map[types.NamespacedName]*T {
	index := make(map[types.NamespacedName]*T, len(list))
	for i := range list {
		object := Object(&list[i])
		index[types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}] = object
	}
	return index
}

// fill returns a list with the entries of the defaults that it lacks. The earlier defaults count.
func fill(list v1.ResourceList, defaults ...v1.ResourceList) v1.ResourceList {
	filled := v1.ResourceList{}
	for _, other := range slices.Backward(defaults) {
		maps.Copy(filled, other)
	}
	maps.Copy(filled, list)
	return filled
}

func (a admission) setDefaults(pod *v1.Pod) {
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			r := &containers[i].Resources
			r.Requests = fill(r.Requests, r.Limits)
			for _, limits := range a.limitRanges[pod.Namespace] {
				applyLimitRange(r, limits)
			}
		}
	}
	if podspec.HasPodLevelResources(pod) {
		setPodLevelDefaults(pod)
	}
}

// setPodLevelDefaults gives the pod itself a request for CPU and memory: the sum of its containers' requests if they
// have any, or else its limit. From Kubernetes 1.37 it also gets a limit, if all its containers have one.
func setPodLevelDefaults(pod *v1.Pod) {
	whole := pod.Spec.Resources.DeepCopy()
	requests := resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{})
	limits := resourcehelper.AggregateContainerLimits(pod, resourcehelper.PodResourcesOptions{})
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
		if sum, isRequested := requests[name]; isRequested {
			whole.Requests = fill(whole.Requests, v1.ResourceList{name: sum})
		}
		isUnlimited := func(c v1.Container) bool { _, isSet := c.Resources.Limits[name]; return !isSet }
		if !slices.ContainsFunc(containers, isUnlimited) {
			limit := limits[name]
			if limit.Cmp(whole.Requests[name]) < 0 {
				limit = whole.Requests[name]
			}
			whole.Limits = fill(whole.Limits, v1.ResourceList{name: limit})
		}
	}
	whole.Requests = fill(whole.Requests, whole.Limits)
	pod.Spec.Resources = whole
}

func applyLimitRange(r *v1.ResourceRequirements, limits *v1.LimitRange) {
	for _, item := range limits.Spec.Limits {
		if item.Type == v1.LimitTypeContainer {
			r.Limits = fill(r.Limits, item.Default, item.Max)
			r.Requests = fill(r.Requests, item.DefaultRequest, item.Default, item.Max, item.Min)
		}
	}
}

func (a admission) setPriority(pod *v1.Pod) {
	if class := a.priorityClasses[types.NamespacedName{Name: pod.Spec.PriorityClassName}]; class != nil {
		pod.Spec.Priority = &class.Value
	}
}

// applyRuntimeClass returns false if the pod names a class that is not known, and has not been through admission.
func (a admission) applyRuntimeClass(pod *v1.Pod) bool {
	if pod.Spec.RuntimeClassName == nil || !pod.CreationTimestamp.IsZero() {
		return true
	}
	class := a.runtimeClasses[types.NamespacedName{Name: *pod.Spec.RuntimeClassName}]
	if class == nil {
		return false
	}
	if class.Overhead != nil {
		pod.Spec.Overhead = class.Overhead.PodFixed
	}
	if class.Scheduling != nil {
		pod.Spec.NodeSelector = labels.Merge(pod.Spec.NodeSelector, class.Scheduling.NodeSelector)
		pod.Spec.Tolerations = slices.Concat(pod.Spec.Tolerations, class.Scheduling.Tolerations)
	}
	return true
}
