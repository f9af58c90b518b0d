package plugins_test

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"testing"
	"testing/fstest"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

func onNode0(ids ...string) (devices []*api.Device) {
	for _, id := range ids {
		devices = append(devices, berthtest.Device(id, 0))
	}
	return devices
}

// pcieConfig has NVIDIA's GPUs "GPU-a" to "GPU-d" behind the switches 1 to 4.
func pcieConfig(t *testing.T) berth.Config {
	t.Helper()
	config := testnode.SmallConfig(t)
	root := fstest.MapFS{}
	for n := 1; n <= 4; n++ {
		for _, device := range []string{testnode.BehindSwitch(n, 1, 0), testnode.BehindSwitch(n, 2, 0), testnode.BehindSwitch(n, 2, 1), testnode.BehindSwitch(n, 3, 0)} {
			link := &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../../devices/" + device)}
			root["sys/bus/pci/devices/"+path.Base(device)] = link
			config.Machine.PCI = append(
				config.Machine.PCI, topology.PCIDevice{Path: topology.PCIPath(device), Node: n / 4},
			)
		}
		text := fmt.Sprintf("Model: \t\t Made Up\nGPU UUID: \t GPU-%c\nBus Type: \t PCIe\n", 'a'+n-1)
		root[fmt.Sprintf("proc/driver/nvidia/gpus/0000:%d1:00.0/information", n)] = &fstest.MapFile{Data: []byte(text)}
	}
	config.Machine.Root = root
	return config
}

func TestUnmodifiedPluginsDevicesArePaired(t *testing.T) {
	r := testnode.OpenWithPlugins(t, pcieConfig(t))
	r.Plug(berthtest.PluginConfig{Devices: onNode0("GPU-a", "GPU-b::1", "GPU-c"), Prefers: true, Behavior: testnode.Preferring()})
	nics := onNode0("0000:22:00.0", "0000:22:00.1", "0000:32:00.0", "0000:32:00.1")
	r.Plug(berthtest.PluginConfig{Resource: nic, Devices: nics})
	for i, want := range []string{"GPU-b::1 0000:22:00.0", "GPU-c 0000:32:00.0", "GPU-a 0000:22:00.1"} {
		name := fmt.Sprint("p", i)
		verdict, err := r.Fit(testpod.New(name, onePair), berth.FitQuery{})
		expect.NoError(t, err)
		expect.Equal(t, allDevices(verdict.Grant), want)
		expect.Equal(t, allDevices(r.MustAdmit(name, onePair)), want)
	}

	// The paths are stored, and outlast a machine that no longer shows them.
	r.Stop()
	config := testnode.SmallConfig(t)
	config.FS = r.Setup.FS
	s := testnode.Open(t, config).Snapshot()
	expect.Equal(t, planner.GrantOf(s, s.Pod("p1")).Alignments()[0].PCIe, planner.SameRootPort)
	expect.Equal(t, planner.GrantOf(s, s.Pod("p2")).Alignments()[0].PCIe, planner.SameRootComplex)
}

type locatorFunc func(ctx context.Context, id string) string

func (f locatorFunc) LocateDevice(ctx context.Context, _ v1.ResourceName, id string) string {
	return f(ctx, id)
}

func TestAHostsOwnLookUp(t *testing.T) {
	for name, test := range map[string]struct {
		locate locatorFunc
		want   string
	}{
		"an address": {func(_ context.Context, id string) string {
			return map[string]string{"mig-1": "0000:32:00.0"}[id]
		}, "mig-1 0000:32:00.0"},
		"a path": {func(_ context.Context, id string) string {
			return map[string]string{"mig-1": "/sys/devices/" + testnode.BehindSwitch(3, 1, 0)}[id]
		}, "mig-1 0000:32:00.0"},
		"nonsense": {func(context.Context, string) string { return "upstairs" }, "mig-0 0000:22:00.0"},
		"a panic":  {func(context.Context, string) string { panic("no library") }, "mig-0 0000:22:00.0"},
		"no answer in time": {func(ctx context.Context, _ string) string {
			<-ctx.Done()
			return ""
		}, "mig-0 0000:22:00.0"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := pcieConfig(t)
			config.Devices.Locator = test.locate
			r := testnode.OpenWithPlugins(t, config)
			r.Plug(berthtest.PluginConfig{Devices: onNode0("mig-0", "mig-1")})
			r.Plug(berthtest.PluginConfig{Resource: nic, Devices: onNode0("0000:22:00.0", "0000:32:00.0")})
			expect.Equal(t, allDevices(r.MustAdmit("a", onePair)), test.want)
		})
	}
}
