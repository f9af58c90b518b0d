package berth_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
)

func TestDryRunsWaitForNoWrite(t *testing.T) {
	r, g := testnode.Open(t, testnode.SmallConfig(t)), newGate()
	r.Disk().SetHook(g.on(faultfs.SyncFile))
	admitted := admitLater(t.Context(), r, "a", twoCPUs)
	<-g.reached
	_, err := r.Preempt(t.Context(), testpod.New("b", twoCPUs), berth.PreemptQuery{})
	expect.NoError(t, err)
	verdict, err := r.Fit(testpod.New("new", twoCPUs), berth.FitQuery{})
	expect.NoError(t, err)
	expect.Equal(t, verdict.Refusal, nil)
	g.open()
	expect.NoError(t, <-admitted)
}

func expectFitAsAdmit(r *testnode.Rig, pod *v1.Pod) {
	r.T.Helper()
	verdict, err := r.Fit(pod, berth.FitQuery{})
	expect.NoError(r.T, err)
	grant, err := r.Admit(r.T.Context(), pod)
	foretold := fmt.Sprint(verdict.Refusal, verdict.Grant.Containers())
	if got := fmt.Sprint(err, grant.Containers()); got != foretold {
		r.T.Errorf("Fit said %s, and Admit %s", foretold, got)
	}
}

func TestFitIsAdmitForATrackedPod(t *testing.T) {
	r := testnode.OpenWithPlugins(t, testnode.SmallConfig(t))
	r.Plug(berthtest.PluginConfig{})
	for name, container := range map[string]string{"fits": twoCPUs, "large": "cpu=9 memory=1Gi", "devices": withGPU} {
		expect.NoError(t, r.Track(t.Context(), types.UID(name), types.NamespacedName{Namespace: "default", Name: name}))
		expectFitAsAdmit(r, testpod.New(name, container))
	}
}

func TestFitIsAdmitAtTheLimitOfPods(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	for i := range ledger.MaxPods {
		expect.NoError(t, r.Track(t.Context(), types.UID(fmt.Sprint(i)), types.NamespacedName{}))
	}
	expectFitAsAdmit(r, testpod.New("one more", twoCPUs))
	expect.Equal(t, r.Snapshot().Len(), ledger.MaxPods)
}
