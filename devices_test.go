package berth_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

func TestEachContainerGetsThePairThatItsPluginPrefers(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Alignment.Policy = topology.PolicyNone
	r := testnode.OpenWithPlugins(t, config)
	r.Plug(berthtest.PluginConfig{Prefers: true, Behavior: berthtest.PluginBehavior{
		Prefer: func(_ context.Context, request *api.ContainerPreferredAllocationRequest) ([]string, error) {
			if slices.Contains(request.GetAvailableDeviceIDs(), "gpu3") {
				return []string{"gpu0", "gpu3"}, nil
			}
			return nil, nil
		},
	}})
	expect.Equal(t, devicesOf(r.MustAdmit("a", "init "+gpu+"=1", gpu+"=2", gpu+"=2")), "gpu0 gpu0,gpu3 gpu1,gpu2")
}

func TestADeviceThatIsGoneIsReplacedOrFailsItsPod(t *testing.T) {
	r := testnode.OpenWithPlugins(t, testnode.SmallConfig(t))
	p := r.Plug(berthtest.PluginConfig{})
	r.MustAdmit("a", withGPU)
	r.MustAdmit("b", withGPU)
	p.Stop()
	r.Stop()
	r.Setup.Machine.BootID = "the next"
	r = testnode.OpenWithPlugins(t, r.Setup)
	p = r.Plug(berthtest.PluginConfig{Devices: []*api.Device{}})
	_, err := r.PrepareContainer(t.Context(), "a", "c0")
	expect.Equal(t, expect.ErrorAs[*berth.Refusal](t, err).Retryable, true)

	r.AwaitList(gpu, func() { p.SetDevices([]*api.Device{berthtest.Device("far", 1), berthtest.Device("near", 0)}) })
	r.MustStart("a", "1")
	_, err = r.PrepareContainer(t.Context(), "b", "c0")
	expect.Equal(t, expect.ErrorAs[*berth.Refusal](t, err).Retryable, false)

	r.Setup.FS, r.Setup.Devices.Dir = r.Disk().PowerCut(nil), ""
	expect.Equal(t, devicesOf(testnode.Open(t, r.Setup).MustAdmit("a", withGPU)), "near")
}

func TestADroppedResourceIsForgottenWithItsLastHolder(t *testing.T) {
	r, p, clock := pluggedRig(t)
	r.MustAdmit("a", withGPU)
	p.Stop()
	expect.Eventually(t, "the drop", func() bool {
		clock.Step(time.Minute)
		return len(r.DeviceStatus().Dropped) > 0
	})
	expect.Equal(t, r.MustRefuse("b", withGPU).Retryable, true)
	expect.NoError(t, r.Release(t.Context(), "a"))
	expect.Equal(t, devicesOf(r.MustAdmit("b", withGPU)), "")
	expect.Equal(t, fmt.Sprint(r.DeviceStatus().Dropped), "["+gpu+"]")

	r.Stop()
	r = testnode.OpenWithPlugins(t, r.Setup)
	expect.Equal(t, len(r.DeviceStatus().Capacity), 0)
	r.Plug(berthtest.PluginConfig{})
	expect.Equal(t, devicesOf(r.MustAdmit("c", withGPU)), "gpu0")
}

func TestADeviceGetsItsNodeWhenThatComesOnline(t *testing.T) {
	r := testnode.OpenWithPlugins(t, testnode.Config(t, topology.Synthetic{CoresPerCache: 4, MemoryPerNode: 32 << 30}))
	r.Plug(berthtest.PluginConfig{Devices: []*api.Device{berthtest.Device("gpu", 1)}})
	_, err := r.Reconfigure(t.Context(), testnode.SmallConfig(t))
	expect.NoError(t, err)
	expect.Equal(t, r.MustAdmit("a", withGPU).Container("c0").Mems.String(), "1")
}

func TestADeviceThatStaysUnhealthyIsReplaced(t *testing.T) {
	config, clock := timedConfig(t)
	r := testnode.OpenWithPlugins(t, config)
	r.Plug(berthtest.PluginConfig{})
	r.MustAdmit("a", withGPU)
	r.Stop()
	r.Setup.Machine.BootID = "the next"
	r = testnode.OpenWithPlugins(t, r.Setup)
	r.Plug(berthtest.PluginConfig{Devices: testnode.GPUs(4, 0)})
	for range 5 {
		_, err := r.PrepareContainer(t.Context(), "a", "c0")
		expect.Equal(t, expect.ErrorAs[*berth.Refusal](t, err).Retryable, true)
		clock.Step(time.Minute)
	}
	r.MustStart("a", "1")
	expect.Equal(t, devicesOf(r.MustAdmit("a", withGPU)), "gpu1")
}
