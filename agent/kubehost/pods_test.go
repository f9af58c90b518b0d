package kubehost

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
)

// deliver does what the informer does with a pod that arrives.
func deliver(t *testing.T, pods *Pods, pod *v1.Pod) {
	t.Helper()
	makeAsItRuns(pod)
	expect.NoError(t, pods.informer.GetIndexer().Add(pod))
}

func TestAPodIsGivenAsItRuns(t *testing.T) {
	informer, pod := NewPods(corev1.New(nil), "node"), testpod.New("mirror", "cpu=4 memory=4Gi", "burstable cpu=4")
	pod.Annotations = map[string]string{v1.MirrorPodAnnotationKey: "static"}
	allocated := testpod.New("", "cpu=2 memory=1Gi").Spec.Containers[0].Resources.Requests
	pod.Status.ContainerStatuses = []v1.ContainerStatus{{Name: "c0", AllocatedResources: allocated}, {Name: "c1", AllocatedResources: allocated}}
	deliver(t, informer, pod)
	got := informer.Get("static")
	first, second := got.Spec.Containers[0].Resources, got.Spec.Containers[1].Resources
	if text := fmt.Sprint(got.UID, " ", first.Limits.Cpu(), first.Requests.Memory(), second.Requests.Cpu(), len(second.Limits)); text != "static 2 1Gi 4 0" {
		t.Errorf("got %s", text)
	}
	// With the API server away, nothing is worth waiting for.
	if informer.Await(t.Context(), "mirror") != nil {
		t.Error("a mirror is found under its own UID")
	}
}

func TestAMirrorPodBringsNoHint(t *testing.T) {
	informer := NewPods(corev1.New(nil), "node")
	for i := range 20 {
		mirror := testpod.New(fmt.Sprint("mirror-", i), "cpu=2 memory=1Gi")
		mirror.Annotations = map[string]string{v1.MirrorPodAnnotationKey: "pod", planner.HintAnnotation: "forged"}
		deliver(t, informer, mirror)
	}
	expect.Equal(t, informer.Get("pod").Annotations[planner.HintAnnotation], "")

	pod := testpod.New("pod", "cpu=2 memory=1Gi")
	pod.Annotations = map[string]string{planner.HintAnnotation: "planned"}
	deliver(t, informer, pod)
	for range 20 { // the index has no order
		expect.Equal(t, informer.Get("pod").Annotations[planner.HintAnnotation], "planned")
	}
}
