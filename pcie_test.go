package berth_test

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

const (
	onePair = gpu + "=1 " + nic + "=1"
	nvme    = "example.com/nvme"
)

// behindSwitch returns the path of a device. Switches 1 to 3 are on node 0, and 4 is on node 1.
// The GPU of switch n has the address 0000:n1:00.0, and its NIC's functions are 0000:n2:00.f.
func behindSwitch(n, port, function int) string {
	return fmt.Sprintf(
		"pci0000:%d0/0000:00:0%d.0/0000:%[2]d0:00.0/0000:%[2]d0:0%[3]d.0/0000:%[2]d%[3]d:00.%d",
		8*(n/4), n, port, function,
	)
}

// pcieConfig has NVIDIA's GPUs "GPU-a" to "GPU-d" behind the switches 1 to 4.
func pcieConfig(t *testing.T) berth.Config {
	t.Helper()
	config := smallConfig(t)
	root := fstest.MapFS{}
	for n := 1; n <= 4; n++ {
		for _, device := range []string{behindSwitch(n, 1, 0), behindSwitch(n, 2, 0), behindSwitch(n, 2, 1), behindSwitch(n, 3, 0)} {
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

func onNode0(ids ...string) (devices []*api.Device) {
	for _, id := range ids {
		devices = append(devices, berthtest.Device(id, 0))
	}
	return devices
}

// plugPairs offers a GPU behind each of the switches 1 to 3, and NICs behind 2 and 3.
func (r *rig) plugPairs(gpus berthtest.PluginBehavior) {
	r.t.Helper()
	r.plug(berthtest.PluginConfig{Devices: onNode0("GPU-a", "GPU-b::1", "GPU-c"), Prefers: true, Behavior: gpus})
	r.plug(
		berthtest.PluginConfig{
			Resource: nic,
			Devices:  onNode0("0000:22:00.0", "0000:22:00.1", "0000:32:00.0", "0000:32:00.1"),
		},
	)
}

func allDevices(place berth.Place) string {
	return strings.Join(slices.Concat(place.Devices[gpu], place.Devices[nic], place.Devices[nvme]), " ")
}

func TestUnmodifiedPluginsDevicesArePaired(t *testing.T) {
	r := openWithPlugins(t, pcieConfig(t))
	r.plugPairs(preferring())
	for i, want := range []string{"GPU-b::1 0000:22:00.0", "GPU-c 0000:32:00.0", "GPU-a 0000:22:00.1"} {
		name := fmt.Sprint("p", i)
		verdict, err := r.Fit(testpod.New(name, onePair), berth.FitQuery{})
		must(t, err)
		same(t, allDevices(verdict.Grant.Container("c0")), want)
		same(t, allDevices(r.admit(name, onePair).Container("c0")), want)
	}
	r = r.restart(smallConfig(t))
	same(t, r.alignmentOf("p1").PCIe, planner.SameRootPort)
	same(t, r.alignmentOf("p2").PCIe, planner.SameRootComplex)
}

func TestOtherResourcesFollowAPluginsPreference(t *testing.T) {
	for preferred, want := range map[string]string{"GPU-c": "GPU-c 0000:32:00.0", "GPU-a": "GPU-a 0000:22:00.0"} {
		r := openWithPlugins(t, pcieConfig(t))
		r.plugPairs(preferring(preferred))
		same(t, allDevices(r.admit("a", onePair).Container("c0")), want)
	}
}

func TestASurplusAndAThirdResourceStayNear(t *testing.T) {
	r := openWithPlugins(t, pcieConfig(t))
	r.plug(berthtest.PluginConfig{Devices: onNode0("GPU-a", "GPU-c")})
	r.plug(
		berthtest.PluginConfig{
			Resource: nic,
			Devices:  onNode0("0000:22:00.0", "0000:22:00.1", "0000:32:00.0", "0000:32:00.1"),
		},
	)
	r.plug(berthtest.PluginConfig{Resource: nvme, Devices: onNode0("0000:23:00.0", "0000:33:00.0")})
	grant := r.admit("a", gpu+"=1 "+nic+"=2 "+nvme+"=1")
	same(t, allDevices(grant.Container("c0")), "GPU-c 0000:32:00.0 0000:32:00.1 0000:33:00.0")
}

func TestEachContainerGetsItsOwnPairs(t *testing.T) {
	r := openWithPlugins(t, pcieConfig(t))
	r.plugPairs(preferring())
	grant := r.admit("a", "init "+onePair, onePair, onePair)
	for _, alignment := range grant.Alignments() {
		same(t, alignment.PCIe, planner.SameRootPort)
	}
	same(t, r.pool(gpu).Held.Len(), 2)
	same(t, r.pool(nic).Held.Len(), 2)
}

func TestAnInitContainerTakesTurnsOnAPair(t *testing.T) {
	r := openWithPlugins(t, pcieConfig(t))
	r.plugPairs(preferring())
	grant := r.admit("a", "init "+onePair, gpu+"=3 "+nic+"=2")
	same(t, grant.Alignments()[0].PCIe, planner.SameRootPort)
	same(t, r.pool(nic).Held.Len(), 2)
}

func TestLateDevicesArePaired(t *testing.T) {
	r := openWithPlugins(t, pcieConfig(t))
	r.admit("a", onePair)
	r.plugPairs(preferring("GPU-c"))
	r.start("a", "1")
	same(t, allDevices(r.admit("a", onePair).Container("c0")), "GPU-c 0000:32:00.0")

	r = openWithPlugins(t, pcieConfig(t))
	r.plug(berthtest.PluginConfig{Devices: onNode0("GPU-c")})
	r.admit("a", onePair)
	r.plug(berthtest.PluginConfig{Resource: nic, Devices: onNode0("0000:22:00.0", "0000:32:00.0")})
	r.start("a", "1")
	same(t, allDevices(r.admit("a", onePair).Container("c0")), "GPU-c 0000:32:00.0")
}

func TestAnOutsideDeviceIsPlacedByItsPath(t *testing.T) {
	for known, want := range map[topology.PCIPath]string{
		"0000:31:00.0":            "0 0000:32:00.0",
		"pci0000:80":              "1 0000:42:00.0",
		"pci0000:80/0000:49:00.0": "1 0000:42:00.0",
		"0000:99:00.0":            "0 0000:22:00.0",
	} {
		r := openWithPlugins(t, pcieConfig(t))
		nics := append(onNode0("0000:22:00.0", "0000:32:00.0"), berthtest.Device("0000:42:00.0", 1))
		r.plug(berthtest.PluginConfig{Resource: nic, Devices: nics})
		pod := testpod.New("a", twoCPUs+" "+nic+"=1")
		near := berth.Near(topology.OutsideDevice{Container: "c0", Name: "claim", PCI: known})

		encoded, err := r.View().Encode()
		must(t, err)
		view, err := planner.Decode(encoded)
		must(t, err)
		verdict, err := view.Fit(t.Context(), pod, berth.FitQuery{}, planner.PlaceOption(near))
		must(t, err)
		grant, err := r.Admit(t.Context(), pod, near)
		must(t, err)
		for _, place := range []berth.Place{berth.Place(verdict.Grant.Container("c0")), grant.Container("c0")} {
			same(t, place.Mems.String()+" "+allDevices(place), want)
		}
	}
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
			return map[string]string{"mig-1": "/sys/devices/" + behindSwitch(3, 1, 0)}[id]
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
			r := openWithPlugins(t, config)
			r.plug(berthtest.PluginConfig{Devices: onNode0("mig-0", "mig-1")})
			r.plug(berthtest.PluginConfig{Resource: nic, Devices: onNode0("0000:22:00.0", "0000:32:00.0")})
			same(t, allDevices(r.admit("a", onePair).Container("c0")), test.want)
		})
	}
}
