package room

import (
	"fmt"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/testing/testslice"
	"github.com/berth/berth/scheduler/internal/snapshot"
)

// partitionedGPUs are two. Each is listed as two halves, and then as a whole.
func partitionedGPUs() *resourceapi.ResourceSlice {
	slice := testslice.Board{NUMANodes: 2, Slots: 2}.GPUs("node")
	memory := func(amount string) map[string]resourceapi.Counter {
		return map[string]resourceapi.Counter{"memory": {Value: resource.MustParse(amount)}}
	}
	gpus := slice.Spec.Devices
	slice.Spec.Devices = nil
	for _, gpu := range gpus {
		add := func(name, amount string) {
			device := gpu
			device.Name = name
			device.ConsumesCounters = []resourceapi.DeviceCounterConsumption{{CounterSet: gpu.Name, Counters: memory(amount)}}
			slice.Spec.Devices = append(slice.Spec.Devices, device)
		}
		add("a-of-"+gpu.Name, "40Gi")
		add("b-of-"+gpu.Name, "40Gi")
		add(gpu.Name, "80Gi")
		slice.Spec.SharedCounters = append(slice.Spec.SharedCounters, resourceapi.CounterSet{Name: gpu.Name, Counters: memory("80Gi")})
	}
	return slice
}

func TestADeviceIsFreeOnlyIfAClaimCanGetIt(t *testing.T) {
	type change = func(*snapshot.Cluster, *snapshot.Node)
	allocate := func(device string) change {
		return func(c *snapshot.Cluster, _ *snapshot.Node) {
			allocation := &resourceapi.AllocationResult{}
			allocation.Devices.Results = []resourceapi.DeviceRequestAllocationResult{{Driver: testslice.GPUDriver, Pool: "node", Device: device}}
			c.Claims = []resourceapi.ResourceClaim{{Status: resourceapi.ResourceClaimStatus{Allocation: allocation}}}
		}
	}
	taintFirstGPU := func(effect resourceapi.DeviceTaintEffect) change {
		return func(_ *snapshot.Cluster, n *snapshot.Node) {
			for i := range 3 {
				n.Slices[0].Spec.Devices[i].Taints = []resourceapi.DeviceTaint{{Key: "xid", Effect: effect}}
			}
		}
	}
	taintByRule := func(selector *resourceapi.DeviceTaintSelector) change {
		return func(c *snapshot.Cluster, _ *snapshot.Node) {
			taint := resourceapi.DeviceTaint{Key: "repair", Effect: resourceapi.DeviceTaintEffectNoExecute}
			c.TaintRules = []resourceapi.DeviceTaintRule{{Spec: resourceapi.DeviceTaintRuleSpec{DeviceSelector: selector, Taint: taint}}}
		}
	}
	addOlderSlice := func(_ *snapshot.Cluster, n *snapshot.Node) {
		n.Slices[0].Spec.Pool.Generation++
		n.Slices = append(n.Slices, testslice.Board{NUMANodes: 2, Slots: 4}.GPUs("node"))
	}
	for name, c := range map[string]struct {
		change change
		want   string
	}{
		"a whole GPU is allocated":  {allocate("gpu-0"), "gpu-0:false gpu-1:true"},
		"a half is allocated":       {allocate("a-of-gpu-0"), "a-of-gpu-0:false b-of-gpu-0:true gpu-1:true"},
		"the driver taints a GPU":   {taintFirstGPU(resourceapi.DeviceTaintEffectNoSchedule), "gpu-0:false gpu-1:true"},
		"a taint has no effect":     {taintFirstGPU(resourceapi.DeviceTaintEffectNone), "gpu-0:true gpu-1:true"},
		"a rule taints the pool":    {taintByRule(&resourceapi.DeviceTaintSelector{Pool: new("node")}), "gpu-0:false gpu-1:false"},
		"a rule taints another":     {taintByRule(&resourceapi.DeviceTaintSelector{Pool: new("other")}), "gpu-0:true gpu-1:true"},
		"a rule has no selector":    {taintByRule(nil), "gpu-0:true gpu-1:true"},
		"an older slice lists more": {addOlderSlice, "gpu-0:true gpu-1:true"},
	} {
		cluster := &snapshot.Cluster{}
		node := &snapshot.Node{Slices: []*resourceapi.ResourceSlice{partitionedGPUs()}}
		c.change(cluster, node)
		var devices []string
		for _, device := range DRAOf(cluster).DevicesOf(node) {
			devices = append(devices, fmt.Sprintf("%s:%t", device.ID, device.IsFree))
		}
		if got := strings.Join(devices, " "); got != c.want {
			t.Errorf("%s: the devices, and whether they are free, are %s, want %s", name, got, c.want)
		}
	}
}
