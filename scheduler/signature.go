package scheduler

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/class"
)

// signatureOf is the same for pods that every node judges alike, if it gives them the same class and the same devices
// of claims. It leaves out the UID and the hint.
func signatureOf(pod *v1.Pod) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s %q %s", pod.Namespace, pod.Annotations[class.Annotation], pod.Status.QOSClass)
	fmt.Fprintf(&text, " %t %t %t", len(pod.Spec.ResourceClaims) > 0, canBeHinted(pod), bringsUpNode(pod))
	sign := func(kind, name string, resources *v1.ResourceRequirements) {
		fmt.Fprintf(&text, "; %s %s", kind, name)
		for _, list := range []v1.ResourceList{resources.Requests, resources.Limits} {
			text.WriteString(" |")
			for _, resource := range slices.Sorted(maps.Keys(list)) {
				fmt.Fprintf(&text, " %s=%s", resource, new(list[resource]))
			}
		}
	}
	if pod.Spec.Resources != nil {
		sign("pod", "", pod.Spec.Resources)
	}
	for _, c := range pod.Spec.InitContainers {
		kind := "init"
		if c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways {
			kind = "sidecar"
		}
		sign(kind, c.Name, &c.Resources)
	}
	for _, c := range pod.Spec.Containers {
		sign("app", c.Name, &c.Resources)
	}
	return text.String()
}

// SignPod lets the scheduler batch pods. It still filters the node that it takes from a batch.
// Only the labels that a class selects by are signed, since a Job or a StatefulSet gives each pod labels of its own.
func (p *plugin) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	selecting := labels.Set{}
	for key, value := range pod.Labels {
		if p.selectorKeys.Has(key) {
			selecting[key] = value
		}
	}
	return []fwk.SignFragment{
		{Key: "berth/request", Value: signatureOf(pod)},
		{Key: "berth/labels", Value: selecting.String()},
	}, nil
}

func (c *cluster) noteSelectors(classes class.Config) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, defined := range classes.Classes {
		if defined.Selector == nil {
			continue
		}
		c.selectorKeys.Insert(slices.Collect(maps.Keys(defined.Selector.MatchLabels))...)
		for _, expression := range defined.Selector.MatchExpressions {
			c.selectorKeys.Insert(expression.Key)
		}
	}
}
