package adapter

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
)

const (
	smaller = "cpu=1 memory=1Gi"
	larger  = "cpu=3 memory=2Gi"
)

// report sets pod a's status, and lets the adapter act on it.
func (r *rig) report(allocated, actual string) {
	resources := func(container string) v1.ResourceRequirements {
		return testpod.New("a", container).Spec.Containers[0].Resources
	}
	r.change(func() {
		r.statuses["a"] = v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{Name: "c0", AllocatedResources: resources(allocated).Requests, Resources: new(resources(actual))}}}
	})
	r.settleResizes(r.t.Context())
}

// held returns pod a's CPUs and GiB.
func (r *rig) held() string {
	pod := r.node.Snapshot().Pod("a")
	return fmt.Sprint(pod.CPUs(), " ", pod.Memory()[0].Amounts.Of(v1.ResourceMemory)>>30)
}

func (r *rig) awaitHeld(want string) {
	r.t.Helper()
	expect.Eventually(r.t, want, func() bool { r.settleResizes(r.t.Context()); return r.held() == want })
}

func TestOverheadIsNoResize(t *testing.T) {
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.PodLevelResourceManagers, true)
	for _, overhead := range []string{"cpu=250m memory=120Mi", "cpu=1 memory=1Gi"} {
		t.Run(overhead, func(t *testing.T) {
			r := newRig(t, func(r *rig) { r.nodeConfig.TopologyManagerScope = "pod" })
			pod := testpod.New("a", "pod cpu=2 memory=2Gi", "")
			pod.Spec.Overhead = testpod.New("", overhead).Spec.Containers[0].Resources.Requests
			r.add(pod)
			total := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
			r.change(func() {
				r.statuses["a"] = v1.PodStatus{AllocatedResources: total, Resources: &v1.ResourceRequirements{Requests: total, Limits: total}}
			})
			expect.Equal(t, r.settleResizes(t.Context()), false)
			expect.Equal(t, r.held(), "1-2 2")
		})
	}
}

func TestAResizeGrowsAtOnceAndShrinksOnceItIsCarriedOut(t *testing.T) {
	r := newRig(t)
	id := r.run(r.add(testpod.New("a", smaller)))
	expect.Equal(t, r.ask(lifecycle.ResizeOperation, testpod.New("a", larger)).Admit, true)
	r.report(smaller, smaller) // the status lags
	expect.Equal(t, r.held(), "1-3 2")
	r.awaitCPUs(id, "1-3")
	r.report(larger, larger)

	const mixed = "cpu=1500m memory=3Gi"
	pod := testpod.New("a", mixed)
	expect.Equal(t, r.ask(lifecycle.ResizeOperation, pod).Admit, true)
	expect.Equal(t, r.ContainerHasExclusiveCPUs(klog.Background(), pod, &pod.Spec.Containers[0]), false)
	r.report(mixed, larger)
	expect.Equal(t, r.held(), "1-3 3")
	r.report(mixed, mixed)
	r.awaitHeld(" 3")
	r.awaitCPUs(id, "0-7")
}

func TestAResizeThatALaterHandlerRejectsIsUndone(t *testing.T) {
	r := newRig(t)
	r.run(r.add(testpod.New("a", smaller)))
	r.report(smaller, smaller)
	expect.Equal(t, r.ask(lifecycle.ResizeOperation, testpod.New("a", larger)).Admit, true)
	r.resizes.mu.Lock()
	r.resizes.offers["a"] = offer{r.resizes.offers["a"].sizes, time.Now()}
	r.resizes.mu.Unlock()
	r.awaitHeld("1 1")
}

func TestARefusedResizeIsDeferredOrInfeasible(t *testing.T) {
	r := newRig(t)
	r.add(testpod.New("a", smaller))
	r.add(testpod.New("b", smaller))
	expect.Equal(t, r.ask(lifecycle.ResizeOperation, testpod.New("a", larger)).Reason, "TopologyAffinityError")
	expect.Equal(t, r.ask(lifecycle.ResizeOperation, testpod.New("a", wholeNode)).Reason, v1.PodReasonInfeasible)
	r.remove("b")
	expect.Equal(t, r.ask(lifecycle.ResizeOperation, testpod.New("a", larger)).Admit, true)
}

func TestARestartInMidResizeKillsNothing(t *testing.T) {
	r := newRig(t)
	r.run(r.add(testpod.New("a", smaller)))
	expect.Equal(t, r.ask(lifecycle.ResizeOperation, testpod.New("a", larger)).Admit, true)
	expect.NoError(t, r.Close())
	r.boot()
	r.add(testpod.New("a", smaller)) // the kubelet had not stored the new size
	expect.Equal(t, r.held(), "1-3 2")
	r.report(smaller, smaller)
	r.awaitHeld("1 1")
}

func TestARefusedSwapOfSizesSaysWhatToDo(t *testing.T) {
	r := newRig(t)
	r.add(testpod.New("filler", larger))
	r.add(testpod.New("a", larger, smaller))
	refused := r.ask(lifecycle.ResizeOperation, testpod.New("a", smaller, larger))
	expect.Equal(t, refused.Reason, v1.PodReasonInfeasible)
	expect.Equal(t, strings.Contains(refused.Message, "shrink first"), true)
}
