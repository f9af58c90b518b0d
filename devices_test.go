package berth_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/topology"
)

func TestEachContainerGetsThePairThatItsPluginPrefers(t *testing.T) {
	config := smallConfig(t)
	config.Alignment.Policy = topology.PolicyNone
	r := openWithPlugins(t, config)
	r.plug(berthtest.PluginConfig{Prefers: true, Behavior: berthtest.PluginBehavior{
		Prefer: func(_ context.Context, request *api.ContainerPreferredAllocationRequest) ([]string, error) {
			if slices.Contains(request.GetAvailableDeviceIDs(), "gpu3") {
				return []string{"gpu0", "gpu3"}, nil
			}
			return nil, nil
		},
	}})
	same(t, devicesOf(r.admit("a", "init "+gpu+"=1", gpu+"=2", gpu+"=2")), "gpu0 gpu0,gpu3 gpu1,gpu2")
}

func TestADeviceThatIsGoneIsReplacedOrFailsItsPod(t *testing.T) {
	r := openWithPlugins(t, smallConfig(t))
	p := r.plug(berthtest.PluginConfig{})
	r.admit("a", withGPU)
	r.admit("b", withGPU)
	p.Stop()
	r.close()
	r.config.Machine.BootID = "the next"
	r = openWithPlugins(t, r.config)
	p = r.plug(berthtest.PluginConfig{Devices: []*api.Device{}})
	_, err := r.PrepareContainer(t.Context(), "a", "c0")
	same(t, refusalIn(t, err).Retryable, true)

	r.awaitList(gpu, func() { p.SetDevices([]*api.Device{berthtest.Device("far", 1), berthtest.Device("near", 0)}) })
	r.start("a", "1")
	_, err = r.PrepareContainer(t.Context(), "b", "c0")
	same(t, refusalIn(t, err).Retryable, false)

	r.config.FS, r.config.Devices.Dir = r.disk().PowerCut(nil), ""
	same(t, devicesOf(open(t, r.config).admit("a", withGPU)), "near")
}

func TestADroppedResourceIsForgottenWithItsLastHolder(t *testing.T) {
	r, p, clock := pluggedRig(t)
	r.admit("a", withGPU)
	p.Stop()
	eventually(t, "the drop", func() bool {
		clock.Step(time.Minute)
		return len(r.DeviceStatus().Dropped) > 0
	})
	same(t, r.refuse("b", withGPU).Retryable, true)
	must(t, r.Release(t.Context(), "a"))
	same(t, devicesOf(r.admit("b", withGPU)), "")
	same(t, fmt.Sprint(r.DeviceStatus().Dropped), "["+gpu+"]")

	r.close()
	r = openWithPlugins(t, r.config)
	same(t, len(r.DeviceStatus().Capacity), 0)
	r.plug(berthtest.PluginConfig{})
	same(t, devicesOf(r.admit("c", withGPU)), "gpu0")
}

func TestADeviceGetsItsNodeWhenThatComesOnline(t *testing.T) {
	r := openWithPlugins(t, staticConfig(t, topology.Synthetic{CoresPerCache: 4, MemoryPerNode: 32 << 30}))
	r.plug(berthtest.PluginConfig{Devices: []*api.Device{berthtest.Device("gpu", 1)}})
	_, err := r.Reconfigure(t.Context(), smallConfig(t))
	must(t, err)
	same(t, r.admit("a", withGPU).Container("c0").Mems.String(), "1")
}

func TestADeviceThatStaysUnhealthyIsReplaced(t *testing.T) {
	config, clock := timedConfig(t)
	r := openWithPlugins(t, config)
	r.plug(berthtest.PluginConfig{})
	r.admit("a", withGPU)
	r.close()
	r.config.Machine.BootID = "the next"
	r = openWithPlugins(t, r.config)
	r.plug(berthtest.PluginConfig{Devices: gpus(4, 0)})
	for range 5 {
		_, err := r.PrepareContainer(t.Context(), "a", "c0")
		same(t, refusalIn(t, err).Retryable, true)
		clock.Step(time.Minute)
	}
	r.start("a", "1")
	same(t, devicesOf(r.admit("a", withGPU)), "gpu1")
}
