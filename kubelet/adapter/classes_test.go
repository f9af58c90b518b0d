package adapter

import (
	"os"
	"path/filepath"
	"testing"

	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
)

func (r *rig) defineMixedClass() {
	r.restart(func() {
		r.berthConfig = filepath.Join(r.dir, "classes.yaml")
		expect.NoError(
			r.t, os.WriteFile(r.berthConfig, []byte("classes: [{name: mixed, cpus: exclusive-and-shared}]"), 0o600),
		)
	})
}

func TestAFractionIsNoResizeUnderExclusiveAndShared(t *testing.T) {
	const before, after = "cpu=1500m memory=1Gi", "cpu=2500m memory=1Gi"
	r := newRig(t)
	r.defineMixedClass()
	r.run(r.add(testpod.InClass("mixed", "a", before)))
	r.report(before, before)
	expect.Equal(t, r.held(), "1 1")

	pod := testpod.New("a", after)
	expect.Equal(t, r.ask(lifecycle.ResizeOperation, pod).Admit, true)
	expect.Equal(t, r.ContainerHasExclusiveCPUs(klog.Background(), pod, &pod.Spec.Containers[0]), true)
	r.report(after, after)
	expect.Equal(t, r.held(), "1-2 1")
	r.report(before, before)
	r.awaitHeld("1 1")
}

func TestADisplacedPodOfThatClassGetsItsWholeQuotaBack(t *testing.T) {
	r, book := newQuotaRig(t, "static")
	r.defineMixedClass()
	id := r.start(testpod.InClass("mixed", "a", "cpu=3500m memory=1Gi"), noQuota)
	expect.Equal(t, book.of("a"), noQuota)

	r.restart(func() { r.nodeConfig.ReservedSystemCPUs = cpuset.New(0, 1, 4, 5) })
	r.awaitPlace(id, "0-3", 350_000)
	book.await("a", 350_000)

	r.restart(func() { r.nodeConfig.ReservedSystemCPUs = cpuset.New(0) })
	r.awaitPlace(id, "0-3", noQuota)
	book.await("a", noQuota)
}

func TestAnUnknownClassIsRefusedInBerthsWords(t *testing.T) {
	r := newRig(t)
	r.defineMixedClass()
	result := r.ask(lifecycle.AddOperation, testpod.InClass("fast", "a", ""))
	expect.Equal(t, result.Reason, "InvalidClass")
	expect.Equal(t, result.Message, `pod default/a: there is no class "fast"; namespace "default" may use mixed`)
}
