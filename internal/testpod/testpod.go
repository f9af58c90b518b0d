// Package testpod builds pod manifests from short descriptions, for tests.
package testpod

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// New returns a pod whose UID is its name. Each description is a container, such as
// "cpu=2 memory=1Gi", with equal requests and limits. They are named c0, c1 and so on.
//
// A description may start with "init" or "sidecar", or with "pod" for pod-level resources.
// The word "burstable" leaves out the limits of CPU and memory.
func New(name string, descriptions ...string) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: v1.NamespaceDefault, Name: name, UID: types.UID(name)}}
	for _, description := range descriptions {
		c := v1.Container{Name: fmt.Sprintf("c%d", len(pod.Spec.InitContainers)+len(pod.Spec.Containers))}
		c.Resources.Requests = v1.ResourceList{}
		for word := range strings.FieldsSeq(description) {
			if name, quantity, ok := strings.Cut(word, "="); ok {
				c.Resources.Requests[v1.ResourceName(name)] = resource.MustParse(quantity)
			}
		}
		if c.Resources.Limits = c.Resources.Requests.DeepCopy(); strings.Contains(description, "burstable") {
			delete(c.Resources.Limits, v1.ResourceCPU)
			delete(c.Resources.Limits, v1.ResourceMemory)
		}
		switch kind, _, _ := strings.Cut(description, " "); kind {
		case "pod":
			pod.Spec.Resources = &c.Resources
		case "sidecar":
			c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
			fallthrough
		case "init":
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		default:
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		}
	}
	return pod
}
