package berth_test

import (
	"context"
	"fmt"
	"io/fs"
	"testing"
	"testing/fstest"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/messages"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

const oneGPU = "cpu=2 memory=1Gi example.com/gpu=1"

// coherentConfig has the CPUs 0-3 on node 0 and 4-7 on node 1. The GPUs GPU-0 and GPU-1 are in slots of those nodes,
// and their memory is node 2 and node 3. As on POWER9, that memory is equally far from all CPUs.
func coherentConfig(t *testing.T) berth.Config {
	t.Helper()
	shape := topology.Synthetic{Sockets: 2, CoresPerCache: 4, MemoryPerNode: 32 << 30, MemoryOnlyNodes: 2}
	config := testnode.Config(t, shape)
	root := fstest.MapFS{}
	for i := range 2 {
		address := fmt.Sprintf("000%d:01:00.0", i)
		path := fmt.Sprintf("pci000%d:00/%s", i, address)
		config.Machine.Nodes[2+i].MovableOnly = true
		config.Machine.PCI = append(config.Machine.PCI, topology.PCIDevice{Path: topology.PCIPath(path), Node: i})
		root["sys/bus/pci/devices/"+address] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../../devices/" + path)}
		folder := "proc/driver/nvidia/gpus/" + address
		root[folder+"/information"] = &fstest.MapFile{Data: fmt.Appendf(nil, "Model: \t Made Up\nGPU UUID: \t GPU-%d\n", i)}
		root[folder+"/numa_status"] = &fstest.MapFile{Data: fmt.Appendf(nil, "Node:      %d\nStatus:    online\n", 2+i)}
	}
	config.Machine.Root = root
	return config
}

func cpusetOf(r *testnode.Rig, pod *v1.Pod) string {
	options := r.CurrentOptions(pod.UID, "c0")
	return fmt.Sprintf("%v/%v", options.CPUs, options.Mems)
}

func TestAContainerMayUseTheMemoryNodeOfAGPUFromAPlugin(t *testing.T) {
	for name, named := range map[string][]int{"its slot": {1}, "its memory": {3}, "both": {1, 3}} {
		t.Run("the plugin names "+name, func(t *testing.T) {
			r := testnode.OpenWithPlugins(t, coherentConfig(t))
			r.Plug(berthtest.PluginConfig{Devices: []*api.Device{berthtest.Device("GPU-1", named...)}})
			grant := r.MustAdmit("a", oneGPU)
			expect.Equal(t, cpusetOf(r, testpod.New("a")), "4-5/1,3")
			expect.Equal(t, grant.Alignments()[0].NUMA, "aligned")

			// The GPU's memory is not counted, so other pods can still have memory on node 1 alone.
			expect.Equal(t, r.MustAdmit("b", "cpu=2 memory=31500Mi").Containers()[0].Mems.String(), "0")
			expect.Equal(t, r.MustAdmit("c", "cpu=2 memory=31Gi").Containers()[0].Mems.String(), "1")
			listed := messages.Pod(r.Snapshot(), grant.Pod()).GetContainers()[0].GetDevices()
			expect.Equal(t, len(listed), len(named))
		})
	}
}

func TestAContainerMayUseTheMemoryNodeOfAnOutsideGPU(t *testing.T) {
	for name, device := range map[string]topology.OutsideDevice{
		"by its UUID":     {ID: "GPU-1::2", Nodes: cpuset.New(1)},
		"by its address":  {PCI: "pci0001:00/0001:01:00.0"},
		"by its numaNode": {PCI: "pci0001:00", Nodes: cpuset.New(3)},
	} {
		t.Run(name, func(t *testing.T) {
			r := testnode.Open(t, coherentConfig(t))
			pod := testpod.New("a", oneGPU)
			device.Container = "c0"
			_, err := r.Admit(t.Context(), pod, berth.Near(device))
			expect.NoError(t, err)
			expect.Equal(t, cpusetOf(r, pod), "4-5/1,3")
		})
	}
}

// hungDriver is a file system in which NVIDIA's files hang until the channel is closed.
type hungDriver <-chan struct{}

func (ended hungDriver) Open(string) (fs.File, error) {
	<-ended
	return nil, fs.ErrNotExist
}

func TestAHungGPUDriverCostsOnlyTheMemoryNode(t *testing.T) {
	config := coherentConfig(t)
	config.Machine.Root = hungDriver(t.Context().Done())
	r := testnode.Open(t, config)
	pod := testpod.New("a", oneGPU)
	_, err := r.Admit(t.Context(), pod, berth.Near(topology.OutsideDevice{Container: "c0", ID: "GPU-1", Nodes: cpuset.New(1)}))
	expect.NoError(t, err)
	expect.Equal(t, cpusetOf(r, pod), "4-5/1")
}

func TestAnAdoptedContainerKeepsItsGPUsMemoryNodeUncounted(t *testing.T) {
	withGPU, without := testpod.New("a", oneGPU), testpod.New("b", "cpu=2 memory=1Gi")
	config := coherentConfig(t)
	config.AdoptAtFirstStart = true
	config.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
		return []berth.RunningPod{
			{Pod: withGPU, Containers: []berth.Place{{Container: "c0", CPUs: cpuset.New(4, 5), Mems: cpuset.New(1, 3)}}},
			{Pod: without, Containers: []berth.Place{{Container: "c0", CPUs: cpuset.New(6, 7), Mems: cpuset.New(1)}}},
		}, nil
	}
	r := testnode.Open(t, config)
	expect.Equal(t, cpusetOf(r, withGPU), "4-5/1,3")
	expect.Equal(t, cpusetOf(r, without), "6-7/1")
	expect.Equal(t, r.Snapshot().Pod("a").Containers[0].Mems.String(), "1")
}
