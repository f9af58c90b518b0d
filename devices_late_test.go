package berth_test

import (
	"context"
	"errors"
	"testing"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/planner"
)

// early returns a node with the pod "a" on NUMA node 1, which was admitted before any plugin.
func early(t *testing.T) *testnode.Rig {
	t.Helper()
	r := testnode.OpenWithPlugins(t, testnode.SmallConfig(t))
	r.MustAdmit("a", "cpu=8 memory=1Gi "+gpu+"=1")
	return r
}

func devicesOfA(r *testnode.Rig) string {
	return devicesOf(planner.GrantOf(r.Snapshot(), r.Snapshot().Pod("a")))
}

func TestAPodThatCameBeforeItsPluginGetsAlignedDevicesAtItsStart(t *testing.T) {
	r := early(t)
	r.Plug(berthtest.PluginConfig{})
	expect.Equal(t, r.MustStart("a", "1").Env[0].Value, "gpu2")

	r.Setup.FS = r.Disk().PowerCut(nil)
	r.Stop()
	expect.Equal(t, devicesOfA(testnode.Open(t, r.Setup)), "gpu2")
}

func TestLateDevicesFollowThePluginsPreference(t *testing.T) {
	r := early(t)
	r.Plug(berthtest.PluginConfig{Prefers: true, Behavior: testnode.Preferring("gpu3")})
	expect.Equal(t, r.MustStart("a", "1").Env[0].Value, "gpu3")
	expect.Equal(t, devicesOfA(r), "gpu3")
}

func TestLateDevicesAreNotMisalignedUnderAStrictPolicy(t *testing.T) {
	r := early(t)
	r.Plug(berthtest.PluginConfig{Devices: testnode.GPUs(4, 2, 3)})
	_, err := r.PrepareContainer(t.Context(), "a", "c0")
	expect.Equal(t, expect.ErrorAs[*berth.Refusal](t, err).Reason, ledger.DevicesNotReady)
	expect.Mentions(t, err, gpu, "2 of 4 are unhealthy")
}

func TestLateDevicesAreTakenBackIfThePluginFails(t *testing.T) {
	r := early(t)
	fail := func(context.Context, []string) (*api.AllocateResponse, error) { return nil, errors.New("no driver") }
	p := r.Plug(berthtest.PluginConfig{Behavior: berthtest.PluginBehavior{Allocate: fail}})
	_, err := r.PrepareContainer(t.Context(), "a", "c0")
	expect.Equal(t, expect.ErrorAs[*berth.Refusal](t, err).Retryable, true)
	expect.Equal(t, devicesOfA(r), "")

	p.SetBehavior(berthtest.PluginBehavior{})
	expect.Equal(t, r.MustStart("a", "1").Env[0].Value, "gpu2")
}

func TestAStartFailsIfAnotherHasSwappedItsLateDevices(t *testing.T) {
	r := early(t)
	preference := newGate()
	firstAllocation := newGate()
	secondAllocation := newGate()
	r.Plug(berthtest.PluginConfig{Prefers: true, Behavior: berthtest.PluginBehavior{
		Prefer: func(ctx context.Context, _ *api.ContainerPreferredAllocationRequest) ([]string, error) {
			return []string{"gpu3"}, preference.pass(ctx)
		},
		Allocate: func(ctx context.Context, ids []string) (*api.AllocateResponse, error) {
			if ids[0] == "gpu3" {
				return secondAllocation.allocate(ctx, ids)
			}
			return firstAllocation.allocate(ctx, ids)
		},
	}})
	prepare := func() error {
		_, err := r.PrepareContainer(t.Context(), "a", "c0")
		return err
	}
	swapping := background(prepare)
	<-preference.reached
	overtaken := background(prepare)
	<-firstAllocation.reached
	preference.open()
	<-secondAllocation.reached

	firstAllocation.open()
	expect.Equal(t, expect.ErrorAs[*berth.Refusal](t, <-overtaken).Retryable, true)
	secondAllocation.open()
	expect.NoError(t, <-swapping)
}
