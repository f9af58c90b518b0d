package manifests

// A pod names its Multus networks in an annotation. If a network is made of devices, such as SR-IOV virtual functions,
// the network resources injector adds a request for them to the pod.

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// The first two annotations are a pod's, and the others a NetworkAttachmentDefinition's.
const (
	networksAnnotation       = "k8s.v1.cni.cncf.io/networks"
	defaultNetworkAnnotation = "v1.multus-cni.io/default-network"
	resourceAnnotation       = "k8s.v1.cni.cncf.io/resourceName"
	nodeSelectorAnnotation   = "k8s.v1.cni.cncf.io/nodeSelector"
)

// HasNetworks reports whether the pods name any NetworkAttachmentDefinition.
func (w *Workload) HasNetworks() bool {
	return w.Pod.Annotations[networksAnnotation] != "" || w.Pod.Annotations[defaultNetworkAnnotation] != ""
}

func (a admission) attachNetworks(w *Workload) error {
	pod := w.Pod
	if !pod.CreationTimestamp.IsZero() {
		return nil // it has been through the injector
	}
	counts := map[v1.ResourceName]int64{}
	for _, annotation := range []string{defaultNetworkAnnotation, networksAnnotation} {
		names, err := networksIn(pod.Annotations[annotation])
		if err != nil {
			return fmt.Errorf("the annotation %s: %w", annotation, err)
		}
		for _, name := range names {
			name.Namespace = cmp.Or(name.Namespace, pod.Namespace)
			network := a.networks[name]
			if network == nil {
				w.NotJudged = append(w.NotJudged, fmt.Sprintf("its network %.300s, whose NetworkAttachmentDefinition is missing", name))
				continue
			}
			if resource := network.Annotations[resourceAnnotation]; resource != "" {
				counts[v1.ResourceName(resource)]++
			}
			if label, value, _ := strings.Cut(network.Annotations[nodeSelectorAnnotation], "="); label != "" {
				wanted := labels.Set{strings.TrimSpace(label): strings.TrimSpace(value)}
				pod.Spec.NodeSelector = labels.Merge(pod.Spec.NodeSelector, wanted)
			}
		}
	}
	w.NotJudged = slices.Compact(w.NotJudged)
	for resource, count := range counts {
		requestUnlessNamed(pod.Spec.Containers, resource, count)
	}
	return nil
}

// networksIn takes a JSON list, or names such as namespace/name@interface with commas between.
func networksIn(annotation string) (names []types.NamespacedName, err error) {
	if strings.HasPrefix(strings.TrimSpace(annotation), "[") {
		err = json.Unmarshal([]byte(annotation), &names)
		return names, err
	}
	for word := range strings.SplitSeq(annotation, ",") {
		word, _, _ = strings.Cut(strings.TrimSpace(word), "@")
		if namespace, name, isQualified := strings.Cut(word, "/"); isQualified {
			names = append(names, types.NamespacedName{Namespace: namespace, Name: name})
		} else if word != "" {
			names = append(names, types.NamespacedName{Name: word})
		}
	}
	return names, nil
}

// requestUnlessNamed gives the devices to the first container, unless the pod's author has asked for some.
func requestUnlessNamed(containers []v1.Container, resource v1.ResourceName, count int64) {
	namesIt := func(c v1.Container) bool { _, isNamed := c.Resources.Requests[resource]; return isNamed }
	if slices.ContainsFunc(containers, namesIt) {
		return
	}
	devices := v1.ResourceList{resource: *apiresource.NewQuantity(count, apiresource.DecimalSI)}
	first := &containers[0].Resources
	first.Requests = fill(first.Requests, devices)
	first.Limits = fill(first.Limits, devices)
}
