package berth_test

import (
	"context"
	"errors"
	"testing"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
)

// early returns a node with the pod "a" on NUMA node 1, which was admitted before any plugin.
func early(t *testing.T) *rig {
	t.Helper()
	r := openWithPlugins(t, smallConfig(t))
	r.admit("a", "cpu=8 memory=1Gi "+gpu+"=1")
	return r
}

func (r *rig) devicesOfA() string {
	return devicesOf(berth.Grant(planner.GrantOf(r.Snapshot(), r.Snapshot().Pod("a"))))
}

func TestAPodThatCameBeforeItsPluginGetsAlignedDevicesAtItsStart(t *testing.T) {
	r := early(t)
	r.plug(berthtest.PluginConfig{})
	same(t, r.start("a", "1").Env[0].Value, "gpu2")

	r.config.FS = r.disk().PowerCut(nil)
	r.close()
	same(t, open(t, r.config).devicesOfA(), "gpu2")
}

func TestLateDevicesFollowThePluginsPreference(t *testing.T) {
	r := early(t)
	r.plug(berthtest.PluginConfig{Prefers: true, Behavior: preferring("gpu3")})
	same(t, r.start("a", "1").Env[0].Value, "gpu3")
	same(t, r.devicesOfA(), "gpu3")
}

func TestLateDevicesAreNotMisalignedUnderAStrictPolicy(t *testing.T) {
	r := early(t)
	r.plug(berthtest.PluginConfig{Devices: gpus(4, 2, 3)})
	_, err := r.PrepareContainer(t.Context(), "a", "c0")
	same(t, refusalIn(t, err).Reason, ledger.DevicesNotReady)
	mentions(t, err, gpu, "2 of 4 are unhealthy")
}

func TestLateDevicesAreTakenBackIfThePluginFails(t *testing.T) {
	r := early(t)
	fail := func(context.Context, []string) (*api.AllocateResponse, error) { return nil, errors.New("no driver") }
	p := r.plug(berthtest.PluginConfig{Behavior: berthtest.PluginBehavior{Allocate: fail}})
	_, err := r.PrepareContainer(t.Context(), "a", "c0")
	same(t, refusalIn(t, err).Retryable, true)
	same(t, r.devicesOfA(), "")

	p.SetBehavior(berthtest.PluginBehavior{})
	same(t, r.start("a", "1").Env[0].Value, "gpu2")
}

func TestAStartFailsIfAnotherHasSwappedItsLateDevices(t *testing.T) {
	r := early(t)
	preference := newGate()
	firstAllocation := newGate()
	secondAllocation := newGate()
	r.plug(berthtest.PluginConfig{Prefers: true, Behavior: berthtest.PluginBehavior{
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
	same(t, refusalIn(t, <-overtaken).Retryable, true)
	secondAllocation.open()
	must(t, <-swapping)
}
