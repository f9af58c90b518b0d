package planner_test

import (
	"fmt"
	"testing"

	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

const (
	gpu     = "example.com/gpu"
	twoCPUs = "cpu=2 memory=1Gi"
)

// emptyView has the CPUs 0-3,8-11 on node 0, of which 0 and 8 are reserved, and 4-7,12-15 on node 1.
func emptyView(t testing.TB) *planner.View {
	t.Helper()
	c := testnode.Config(t, testnode.Small)
	view, err := planner.New(planner.Config{Machine: c.Machine, CPU: c.CPU, Memory: c.Memory, Alignment: c.Alignment})
	expect.NoError(t, err)
	return view
}

// plug gives a node GPUs on two NUMA nodes, and waits until it has them.
func plug(t testing.TB, node *berth.Node, count int, behavior berthtest.PluginBehavior) {
	t.Helper()
	ctx := klog.NewContext(t.Context(), klog.Logger{})
	config := berthtest.PluginConfig{Resource: gpu, Socket: testnode.Socket(t), Behavior: behavior}
	for i := range count {
		config.Devices = append(config.Devices, berthtest.Device(fmt.Sprint("gpu", i), 2*i/count))
	}
	config.Devices[0].Health = api.Unhealthy
	p, err := berthtest.StartPlugin(ctx, config)
	expect.NoError(t, err)
	t.Cleanup(p.Stop)
	endpoint := plugin.Endpoint{Resource: gpu, Socket: config.Socket, Versions: []string{api.Version}}
	expect.NoError(t, node.RegisterDevicePlugin(ctx, endpoint))
	expect.Eventually(t, "the plugin's list", func() bool {
		pool, _ := node.Snapshot().Usage().Pool(gpu)
		return pool.Connected()
	})
}

// busyNode has a pod of each kind, and in each state that bears on a plan.
func busyNode(t testing.TB, behavior berthtest.PluginBehavior) *berth.Node {
	t.Helper()
	ctx := t.Context()
	config := testnode.Config(t, topology.Synthetic{
		Sockets: 2, CoresPerCache: 8, ThreadsPerCore: 2,
		MemoryPerNode: 32 << 30, HugePagesPerNode: []topology.HugePages{{Size: 1 << 30, Count: 4}},
	})
	config.Alignment.Scope = topology.ScopePod
	config.PodLevelResourceManagers = true
	node := testnode.Run(t, config)
	plug(t, node, 6, behavior)
	for _, pod := range [][]string{
		{"devices", "init " + twoCPUs + " " + gpu + "=1", "sidecar " + twoCPUs, twoCPUs + " " + gpu + "=2"},
		{"whole", "pod cpu=4 memory=4Gi", "cpu=2 memory=1Gi", ""},
		{"resized", "cpu=2 memory=2Gi hugepages-1Gi=1Gi"},
		{"dying", twoCPUs},
		{"shared", "burstable cpu=1"},
	} {
		_, err := node.Admit(ctx, testpod.New(pod[0], pod[1:]...))
		expect.NoError(t, err)
	}
	expect.NoError(t, node.ContainerStarted(ctx, "dying", "c0", "1"))
	expect.NoError(t, node.ContainerStarted(ctx, "resized", "c0", "2"))
	expect.NoError(t, node.Release(ctx, "dying"))
	for _, size := range []string{"cpu=4 memory=2Gi", "cpu=3 memory=1Gi"} {
		_, err := node.Resize(ctx, testpod.New("resized", size+" hugepages-1Gi=1Gi"))
		expect.NoError(t, err)
	}
	return node
}
