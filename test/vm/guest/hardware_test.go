//go:build vm

package guest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/expect"
)

const (
	pluginDir = "/var/lib/kubelet/device-plugins"
	policies  = "/etc/kubernetes/static/policies.conf"
	// No node with CPUs holds this much, and the one without does.
	large = "cpu=500m memory=2200Mi"
)

// TestHardware needs a guest with isolated CPUs, a node of movable memory, and two PCIe switches.
func TestHardware(t *testing.T) {
	expect.NoError(t, errors.Join(
		want("the isolated CPUs", read("/sys/devices/system/cpu/isolated"), "2-3,8-9"),
		want("the nodes with memory", read("/sys/devices/system/node/has_memory"), "0-2"),
		want("the nodes with normal memory", read("/sys/devices/system/node/has_normal_memory"), "0-1"),
	))
	write(t, policies, strings.Replace(read(policies), "single-numa-node", "best-effort", 1))
	startContainerd(t)
	loadProbeImage(t)
	n := &node{}
	inOrder(t,
		step{"berth-kubelet places CPUs and memory", n.placeOnUnevenMachine},
		step{"it pairs devices", pairDevices},
		step{"the agent places CPUs and memory", n.placeWithAgent})
}

func (n *node) placeOnUnevenMachine(t *testing.T) {
	n.startKubelet(t, berthed)
	expectGoodPlaces(t, "static", addStatic)
}

func expectGoodPlaces(t *testing.T, prefix string, add func(*testing.T, *v1.Pod)) {
	t.Helper()
	add(t, probePod(prefix+"-large", large))
	expect.NoError(t, want("the memory nodes", atStart(t, prefix+"-large.c0").mems.String(), "0-1"))

	add(t, probePod(prefix+"-pinned", small, small, "cpu=7 memory=64Mi"))
	expect.NoError(t, errors.Join(
		want("the first container's CPUs", atStart(t, prefix+"-pinned.c0").cpus.String(), "4-5"),
		want("the second's", atStart(t, prefix+"-pinned.c1").cpus.String(), "6-7"),
		want("those of one that needs an isolated CPU", atStart(t, prefix+"-pinned.c2").cpus.String(), "8,10-15"),
	))
}

// offerByAddress runs a plugin that says nothing of its devices but their PCI addresses, which a container
// gets in a variable.
func offerByAddress(t *testing.T, variable, virtioID string) {
	t.Helper()
	config := berthtest.PluginConfig{
		Resource: "example.com/" + strings.ToLower(variable),
		Socket:   filepath.Join(pluginDir, variable+".sock"),
	}
	files, err := filepath.Glob("/sys/bus/pci/devices/*/device")
	expect.NoError(t, err)
	for _, file := range files {
		if read(file) == virtioID {
			config.Devices = append(config.Devices, berthtest.Device(filepath.Base(filepath.Dir(file))))
		}
	}
	expect.NoError(t, want("devices for "+variable, len(config.Devices), 2))
	config.Behavior.Allocate = func(_ context.Context, ids []string) (*api.AllocateResponse, error) {
		reply := &api.ContainerAllocateResponse{Envs: map[string]string{variable: ids[0]}}
		return &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{reply}}, nil
	}
	plugin, err := berthtest.StartPlugin(t.Context(), config)
	expect.NoError(t, err)
	t.Cleanup(plugin.Stop)
	expect.NoError(t, plugin.Register(t.Context()))
	eventually(t, func() error {
		out, err := run(t.Context(), "berth", "top")
		return errors.Join(err, shows(out, config.Resource+"  1 of 1 free"))
	})
}

func pairDevices(t *testing.T) {
	offerByAddress(t, "RNG", "0x1044")
	offerByAddress(t, "SERIAL", "0x1043")
	// With the first switch's RNG gone, the lowest ids are behind different switches.
	addStatic(t, probePod("single", "example.com/rng=1"))
	taken := atStart(t, "single.c0").pci
	addStatic(t, probePod("paired", "example.com/rng=1 example.com/serial=1"))
	paired := atStart(t, "paired.c0").pci
	t.Log(taken, paired)
	expect.NoError(t, want("the devices that the containers see", len(taken)+len(paired), 3))
	switchOf := func(device string) string { return filepath.Dir(filepath.Dir(device)) }
	expect.NoError(t, errors.Join(
		want("the second device's switch", switchOf(paired[1]), switchOf(paired[0])),
		want("that is the first switch", switchOf(paired[0]) == switchOf(taken[0]), false),
	))

	for command, parts := range map[string][]string{
		"topology": {"isolated CPUs", "no normal memory"},
		"top":      {"isolated CPUs", "no normal memory", "pci0000:00/"},
		"pods":     {"pcie=root-port", "cpus=performance", "cpus=mixed"},
	} {
		out, err := run(t.Context(), "berth", command)
		expect.NoError(t, errors.Join(err, shows(out, parts...)))
		t.Logf("\n%s", out)
	}
}

func (n *node) placeWithAgent(t *testing.T) {
	awaitStaticPods(t)
	for _, name := range []string{"static-large", "static-pinned", "single", "paired"} {
		removeStatic(t, name)
	}
	eventually(t, func() error { return want("the pods in the ledger", len(readLedger(t, "/var/lib/kubelet/berth")), 0) })
	n.kubelet.stop(t, syscall.SIGTERM)
	expect.NoError(
		t,
		errors.Join(
			os.Remove("/var/lib/kubelet/cpu_manager_state"), os.Remove("/var/lib/kubelet/memory_manager_state"),
		),
	)

	startEtcd(t)
	startAPIServer(t)
	startKubelet(t, stock, "--kubeconfig", kubeconfig)
	write(t, "/tmp/agent.yaml", read(policies)+"\nreservedSystemCPUs: \"0,1\"\n")
	eventually(t, func() error { _, err := get[v1.Node](t.Context(), apiServer+"/api/v1/nodes/node"); return err })
	start(t, "berth-agent", "--config", "/tmp/agent.yaml", "--node-name", "node", "--kubeconfig", kubeconfig)
	eventually(t, func() error { return agentHealth(t) })
	expectGoodPlaces(t, "api", createPod)
}
