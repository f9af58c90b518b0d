package placement_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// pathOf returns "" for an id that is neither an address nor one of "GPU-a" to "GPU-d", behind the switches 1 to 4.
func pathOf(id string) topology.PCIPath {
	var n, port, function int
	if letter, isGPU := strings.CutPrefix(id, "GPU-"); isGPU {
		n, port = int(letter[0]-'a')+1, 1
	} else if _, err := fmt.Sscanf(id, "0000:%1d%1d:00.%d", &n, &port, &function); err != nil {
		return ""
	}
	return topology.PCIPath(testnode.BehindSwitch(n, port, function))
}

type byPath struct{}

func (byPath) LocateDevice(_ context.Context, _ v1.ResourceName, id string) string {
	return "/sys/devices/" + string(pathOf(id))
}

// pcieConfig has a GPU, a NIC with two functions and a disk behind each switch, and the class "paired".
func pcieConfig(t *testing.T) berth.Config {
	t.Helper()
	config := testnode.SmallConfig(t)
	for n := 1; n <= 4; n++ {
		for _, path := range []string{testnode.BehindSwitch(n, 1, 0), testnode.BehindSwitch(n, 2, 0), testnode.BehindSwitch(n, 2, 1), testnode.BehindSwitch(n, 3, 0)} {
			config.Machine.PCI = append(config.Machine.PCI, topology.PCIDevice{Path: topology.PCIPath(path), Node: n / 4})
		}
	}
	config.Devices.Locator = byPath{}
	config.Classes = testclass.Parse(t, "{name: paired, devicePairing: required}")
	return config
}

// There is a GPU behind each of the switches 1 to 3, and there are NICs behind 2 and 3.
var (
	threeGPUs = onNode0("GPU-a", "GPU-b::1", "GPU-c")
	fourNICs  = onNode0("0000:22:00.0", "0000:22:00.1", "0000:32:00.0", "0000:32:00.1")
)

func withPairs(t *testing.T) *sim {
	t.Helper()
	s := simulate(t, pcieConfig(t))
	s.offer(gpu, threeGPUs)
	s.offer(nic, fourNICs)
	return s
}

func onNode0(ids ...string) (devices []*api.Device) {
	for _, id := range ids {
		devices = append(devices, berthtest.Device(id, 0))
	}
	return devices
}

func plugPairs(r *testnode.Rig, gpus berthtest.PluginBehavior) {
	r.T.Helper()
	r.Plug(berthtest.PluginConfig{Devices: threeGPUs, Prefers: true, Behavior: gpus})
	r.Plug(berthtest.PluginConfig{Resource: nic, Devices: fourNICs})
}

func allDevices(devices map[v1.ResourceName][]string) string {
	return strings.Join(slices.Concat(devices[gpu], devices[nic], devices[nvme]), " ")
}

func TestOtherResourcesFollowAPluginsPreference(t *testing.T) {
	for preferred, want := range map[string]string{"GPU-c": "GPU-c 0000:32:00.0", "GPU-a": "GPU-a 0000:22:00.0"} {
		r := testnode.OpenWithPlugins(t, pcieConfig(t))
		plugPairs(r, testnode.Preferring(preferred))
		expect.Equal(t, allDevices(r.MustAdmit("a", onePair).Container("c0").Devices), want)
	}
}

func TestASurplusAndAThirdResourceStayNear(t *testing.T) {
	s := simulate(t, pcieConfig(t))
	s.offer(gpu, onNode0("GPU-a", "GPU-c"))
	s.offer(nic, fourNICs)
	s.offer(nvme, onNode0("0000:23:00.0", "0000:33:00.0"))
	grant := s.admit("a", gpu+"=1 "+nic+"=2 "+nvme+"=1")
	expect.Equal(t, allDevices(grant.Container("c0").Devices), "GPU-c 0000:32:00.0 0000:32:00.1 0000:33:00.0")
}

func TestEachContainerGetsItsOwnPairs(t *testing.T) {
	s := withPairs(t)
	grant := s.admit("a", "init "+onePair, onePair, onePair)
	for _, alignment := range grant.Alignments() {
		expect.Equal(t, alignment.PCIe, planner.SameRootPort)
	}
	expect.Equal(t, s.pool(gpu).Held.Len(), 2)
	expect.Equal(t, s.pool(nic).Held.Len(), 2)
}

func TestAnInitContainerTakesTurnsOnAPair(t *testing.T) {
	s := withPairs(t)
	grant := s.admit("a", "init "+onePair, gpu+"=3 "+nic+"=2")
	expect.Equal(t, grant.Alignments()[0].PCIe, planner.SameRootPort)
	expect.Equal(t, s.pool(nic).Held.Len(), 2)
}

func TestLateDevicesArePaired(t *testing.T) {
	r := testnode.OpenWithPlugins(t, pcieConfig(t))
	r.MustAdmit("a", onePair)
	plugPairs(r, testnode.Preferring("GPU-c"))
	r.MustStart("a", "1")
	expect.Equal(t, allDevices(r.MustAdmit("a", onePair).Container("c0").Devices), "GPU-c 0000:32:00.0")

	r = testnode.OpenWithPlugins(t, pcieConfig(t))
	r.Plug(berthtest.PluginConfig{Devices: onNode0("GPU-c")})
	r.MustAdmit("a", onePair)
	r.Plug(berthtest.PluginConfig{Resource: nic, Devices: onNode0("0000:22:00.0", "0000:32:00.0")})
	r.MustStart("a", "1")
	expect.Equal(t, allDevices(r.MustAdmit("a", onePair).Container("c0").Devices), "GPU-c 0000:32:00.0")
}

func TestAnOutsideDeviceIsPlacedByItsPath(t *testing.T) {
	for known, want := range map[topology.PCIPath]string{
		"0000:31:00.0":            "0 0000:32:00.0",
		"pci0000:80":              "1 0000:42:00.0",
		"pci0000:80/0000:49:00.0": "1 0000:42:00.0",
		"0000:99:00.0":            "0 0000:22:00.0",
	} {
		s := simulate(t, pcieConfig(t))
		nics := append(onNode0("0000:22:00.0", "0000:32:00.0"), berthtest.Device("0000:42:00.0", 1))
		s.offer(nic, nics)
		pod := testpod.New("a", twoCPUs+" "+nic+"=1")
		near := planner.Near(topology.OutsideDevice{Container: "c0", Name: "claim", PCI: known})

		encoded, err := s.Encode()
		expect.NoError(t, err)
		view, err := planner.Decode(encoded)
		expect.NoError(t, err)
		verdict, err := view.Fit(t.Context(), pod, planner.FitQuery{}, near)
		expect.NoError(t, err)
		grant, err := s.try(pod, near)
		expect.NoError(t, err)
		for _, place := range []planner.Place{verdict.Grant.Container("c0"), grant.Container("c0")} {
			expect.Equal(t, place.Mems.String()+" "+allDevices(place.Devices), want)
		}
	}
}

func TestARequiredPairIsFoundIfThereIsOne(t *testing.T) {
	t.Run("among three resources", func(t *testing.T) {
		s := withPairs(t)
		s.offer(nvme, onNode0("0000:13:00.0", "0000:33:00.0"))
		got := allDevices(s.admitAs("paired", "a", onePair+" "+nvme+"=1").Container("c0").Devices)
		expect.Equal(t, got, "GPU-c 0000:32:00.0 0000:33:00.0")
	})
	t.Run("for a later container", func(t *testing.T) {
		s := simulate(t, pcieConfig(t))
		s.offer(gpu, onNode0("GPU-a", "GPU-c"))
		s.offer(nic, onNode0("0000:12:00.0"))
		expect.Equal(t, allDevices(s.admitAs("paired", "a", gpu+"=1", onePair).Container("c1").Devices), "GPU-a 0000:12:00.0")
	})
}

func TestAPreferenceNeverBreaksARequiredPair(t *testing.T) {
	for preferred, want := range map[string]string{"GPU-a": "GPU-b::1 0000:22:00.0", "GPU-c": "GPU-c 0000:32:00.0"} {
		r := testnode.OpenWithPlugins(t, pcieConfig(t))
		plugPairs(r, testnode.Preferring(preferred))
		expect.Equal(t, allDevices(r.MustAdmitAs("paired", "p", onePair).Container("c0").Devices), want)
	}
}

func TestRequiredPairingHoldsNoMoreDevicesThanThePodNeedsAtOnce(t *testing.T) {
	for _, containers := range [][]string{
		{"init " + onePair, gpu + "=1"},
		{"init " + onePair, "init " + onePair, gpu + "=1"},
		{"init " + gpu + "=1", onePair},
		{"init " + onePair, nic + "=1", gpu + "=1"},
	} {
		config := testnode.SmallConfig(t)
		config.Classes.Classes = []class.Class{{Name: "paired", DevicePairing: class.Required}}
		s := simulate(t, config)
		s.offer(gpu, []*api.Device{berthtest.Device("GPU-a", 0), berthtest.Device("GPU-b", 0)})
		s.offer(nic, []*api.Device{berthtest.Device("0000:22:00.0", 0)})
		s.admitAs("paired", "a", containers...)
		expect.Equal(t, s.pool(gpu).Held.Len(), 1)
	}
}

// The app would take the first GPU, which has no NIC beside it.
func TestARequiredPairHoldsNoDeviceTooManyUnderEitherScope(t *testing.T) {
	for _, scope := range []topology.Scope{topology.ScopeContainer, topology.ScopePod} {
		config := pcieConfig(t)
		config.Alignment.Scope = scope
		s := simulate(t, config)
		s.offer(gpu, threeGPUs)
		s.offer(nic, fourNICs)
		s.admitAs("paired", "a", "init "+onePair, gpu+"=1")
		expect.Equal(t, s.pool(gpu).Held.Len(), 1)
	}
}

// In place of the hinted pair, the app would take the first free GPU, which has no NIC beside it.
func TestAHintForAPairThatIsTakenHoldsNoDeviceTooMany(t *testing.T) {
	config := pcieConfig(t)
	config.FollowHints = true
	s := simulate(t, config)
	s.offer(gpu, threeGPUs)
	s.offer(nic, fourNICs)
	pod := testpod.InClass("paired", "a", "init "+onePair, gpu+"=1")
	planned, err := s.Fit(t.Context(), pod, planner.FitQuery{})
	expect.NoError(t, err)
	pod.Annotations[planner.HintAnnotation] = s.Hint(planned.Grant)

	s.admitAs("paired", "first", onePair)
	_, err = s.try(pod)
	expect.NoError(t, err)
	expect.Equal(t, s.pool(gpu).Held.Len(), 2)
}
