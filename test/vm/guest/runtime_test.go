//go:build vm

package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/expect"
)

const (
	virtualFunction = "example.com/vf"
	retries         = 5
	// reportDevicesSoon is the kubelet's default. The guest's configuration saves time with a much longer period.
	reportDevicesSoon = "--node-status-update-frequency=10s"
)

// TestRuntime runs the agent's manifest unchanged, on the containerd and the kubelet that the host has chosen.
// The agent takes its strict policy from the kubelet.
func TestRuntime(t *testing.T) {
	installPrograms(t)
	c := &cluster{containerd: startContainerd(t), pinned: census{}}
	loadProbeImage(t)
	defer savePodLogs()
	inOrder(t, step{"the agent comes to a node with a wide pod", c.joinWidePod},
		step{"the wide pod restarts", restartWidePod},
		step{"pods are pinned, near their devices", c.fill},
		step{"a refused pod leaves nothing behind, and containerd restarts", c.refuseAndRestartRuntime},
		step{"the refused pod starts once there is room", c.makeRoom})
}

func (c *cluster) joinWidePod(t *testing.T) {
	startNode(t, "--topology-manager-policy", "single-numa-node", reportDevicesSoon)
	c.applyManifest(t, poolsManifest)
	createPod(t, probePod("wide", "cpu=10 memory=64Mi"))
	atStart(t, "wide.c0")
	c.startAgent(t)
}

func restartWidePod(t *testing.T) {
	pid := atStart(t, "wide.c0").pid
	expect.NoError(t, syscall.Kill(pid, syscall.SIGUSR2))
	eventually(t, func() error {
		expect.NoError(t, want("its refusals", refusals(t, "wide"), 0))
		return want("it has restarted", atStart(t, "wide.c0").pid != pid, true)
	})
	expectFinding(t, "warning: default/wide: it runs in the shared pool")
	lacksValidator := regexp.MustCompile(` (1\.7|2\.0|2\.1)\.`).MatchString(versionOf(t, "containerd"))
	expect.NoError(t, want("doctor names the validator", shows(doctor(t), "default_validator") == nil, lacksValidator))
	deletePod(t, "wide")
	awaitGone(t, apiServer+podsPath+"/wide")
}

// offerVirtualFunctions runs a device plugin with one device for each of the given NUMA nodes.
func offerVirtualFunctions(t *testing.T, nodes ...int) {
	t.Helper()
	config := berthtest.PluginConfig{Resource: virtualFunction, Socket: filepath.Join(pluginDir, "vf.sock")}
	for i, node := range nodes {
		config.Devices = append(config.Devices, berthtest.Device(fmt.Sprint("vf", i), node))
	}
	plugin, err := berthtest.StartPlugin(t.Context(), config)
	expect.NoError(t, err)
	t.Cleanup(plugin.Stop)
	expect.NoError(t, plugin.Register(t.Context()))
	eventually(t, func() error {
		node, err := get[v1.Node](t.Context(), apiServer+"/api/v1/nodes/node")
		offered := node.Status.Allocatable[virtualFunction]
		return errors.Join(err, want("the node's devices", int(offered.Value()), len(nodes)))
	})
}

// fill leaves 2 CPUs free on node 0, and 4 on node 1.
func (c *cluster) fill(t *testing.T) {
	offerVirtualFunctions(t, 1)
	createPod(t, probePod("right", "cpu=4 memory=64Mi "+virtualFunction+"=1"))
	expect.NoError(t, want("the CPUs beside the device", atStart(t, "right.c0").cpus.String(), "8-11"))
	createPod(t, probePod("left", "cpu=4 memory=64Mi"))
	expect.NoError(t, want("the other pod's CPUs", atStart(t, "left.c0").cpus.String(), "2-5"))
	c.pinned = takeCensus(t, "left.c0", "right.c0")
}

// A footprint counts what containerd keeps for sandboxes and containers.
type footprint struct{ shims, containers, snapshots, folders int }

func measureFootprint(t *testing.T) footprint {
	t.Helper()
	count := func(command string) int {
		out, err := run(t.Context(), "sh", "-c", command)
		expect.NoError(t, err)
		return len(strings.Fields(string(out)))
	}
	folders, err := os.ReadDir("/var/lib/containerd/io.containerd.grpc.v1.cri/containers")
	expect.NoError(t, err)
	return footprint{
		shims:      count("pidof containerd-shim-runc-v2"),
		containers: count("ctr -n k8s.io containers list --quiet"),
		snapshots:  count("ls /var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots"),
		folders:    len(folders),
	}
}

func (c *cluster) refuseAndRestartRuntime(t *testing.T) {
	before := measureFootprint(t)
	createPod(t, probePod("patient", "cpu=5 memory=64Mi"))
	awaitRefusals(t, "patient", 1+retries)
	after := measureFootprint(t)
	t.Logf("before the pod: %+v; after %d retries: %+v", before, retries, after)
	// The pod has one sandbox, which the kubelet knows of. A try may be under way, so the rest is waited for.
	if after.shims > before.shims+1 {
		t.Errorf("%d shims have become %d", before.shims, after.shims)
	} else {
		eventually(t, func() error {
			now := measureFootprint(t)
			grown := now.containers > before.containers+1 || now.snapshots > before.snapshots+1 || now.folders > before.folders
			return want(fmt.Sprintf("%+v is more than one sandbox above %+v", now, before), grown, false)
		})
	}

	c.containerd.stop(t, syscall.SIGTERM)
	eventually(t, func() error { return want("the agent is unhealthy", agentHealth(t) != nil, true) })
	c.containerd = startContainerd(t)
	eventually(t, func() error {
		expect.NoError(t, want("containerd has exited", c.containerd.hasExited(), false))
		return agentHealth(t)
	})
	c.pinned.verify(t)
}

func (c *cluster) makeRoom(t *testing.T) {
	deletePod(t, "left")
	expect.NoError(t, want("its CPUs", atStart(t, "patient.c0").cpus.String(), "2-6"))
}
