package scheduler

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/internal/testing/testslice"
)

func withGPUResource(name, cpus, gpus string) *v1.Pod {
	return pinned(name, cpus+" "+testslice.GPUResource+"="+gpus)
}

func fromTemplate(pod *v1.Pod, claim *resourceapi.ResourceClaim) *v1.Pod {
	testpod.Using(pod, "gpu")
	pod.Spec.ResourceClaims[0] = v1.PodResourceClaim{Name: "gpu", ResourceClaimTemplateName: new("template")}
	pod.Status.ResourceClaimStatuses = []v1.PodResourceClaimStatus{{Name: "gpu", ResourceClaimName: &claim.Name}}
	return pod
}

func TestAGPUIsTakenWhereThereAreCPUsForIt(t *testing.T) {
	generated := gpuClaim("generated", 1)
	generated.OwnerReferences = append(generated.OwnerReferences, ownedBy("pod"))
	for name, pod := range map[string]*v1.Pod{
		"a claim":              testpod.Using(pinned("pod", "4"), "gpu"),
		"a template":           fromTemplate(pinned("pod", "4"), generated),
		"an extended resource": withGPUResource("pod", "4", "1"),
	} {
		t.Run(name, func(t *testing.T) {
			r := newDRARig(t, board.GPUs("node"), gpuClaim("gpu", 1), generated)
			r.run(pinned("running", "4"), 0)
			devices, hint := r.schedule(pod)
			expect.Equal(t, devices, "gpu-2")
			expect.Equal(t, onNUMANode(hint, "1"), true)
		})
	}
}

func TestPodsOnTheirWayKeepTheirGPUsAndTheCPUsBesideThem(t *testing.T) {
	r := newDRARig(t, board.GPUs("node"))
	var got []string
	for _, name := range []string{"a", "b", "c"} {
		devices, _ := r.schedule(withGPUResource(name, "4", "1"))
		got = append(got, devices)
	}
	expect.Equal(t, strings.Join(got, " "), "gpu-0 gpu-2 gpu-3")
}

func TestSeveralGPUsComeFromOneNUMANode(t *testing.T) {
	r := newDRARig(t, board.GPUs("node"), allocatedGPU("other", 0))
	devices, hint := r.schedule(withGPUResource("pod", "2", "2"))
	expect.Equal(t, devices, "gpu-2 gpu-3")
	expect.Equal(t, onNUMANode(hint, "1"), true)
}

func TestEachContainerGetsItsGPUBesideItsOwnCPUs(t *testing.T) {
	r := newDRARig(t, board.GPUs("node"))
	container := "6 " + testslice.GPUResource + "=1"
	devices, _ := r.schedule(pinned("pod", container, container))
	expect.Equal(t, devices, "gpu-0 gpu-2")
}

func TestAGPUAndANICComeFromOnePCIeRoot(t *testing.T) {
	nic := newClaim("nic", testslice.Asking(testslice.NICDriver, 1))
	r := newDRARig(t, board.GPUs("node"), board.NICs("node"), gpuClaim("gpu", 1), nic)
	devices, _ := r.schedule(testpod.Using(pinned("pod", "2"), "gpu", "nic"))
	expect.Equal(t, devices, "gpu-0 pci-0000-02-00-0")
}

func TestAClaimThatIsAllocatedFixesTheNUMANode(t *testing.T) {
	nic := newClaim("nic", testslice.Asking(testslice.NICDriver, 1))
	r := newDRARig(t, board.GPUs("node"), board.NICs("node"), allocatedGPU("gpu", 2), nic)
	devices, hint := r.schedule(testpod.Using(pinned("pod", "2"), "gpu", "nic"))
	expect.Equal(t, devices, "pci-0000-22-00-0")
	expect.Equal(t, onNUMANode(hint, "1"), true)
}

func TestOnlyAStrictClassWaitsForAnAlignedGPU(t *testing.T) {
	r := newDRARig(t, board.GPUs("node"), allocatedGPU("a", 2), allocatedGPU("b", 3))
	r.run(pinned("running", "4"), 0)
	_, reason := r.filterBoth(inStrictClass(withGPUResource("strict", "4", "1")))
	expect.Equal(t, strings.Contains(reason, "TopologyAffinityError"), true)

	devices, hint := r.schedule(withGPUResource("pod", "4", "1"))
	expect.Equal(t, devices, "gpu-0")
	expect.Equal(t, onNUMANode(hint, "1"), true)
}

func TestARequestForAllDevicesGetsThemAll(t *testing.T) {
	claim := gpuClaim("gpu", 0)
	claim.Spec.Devices.Requests[0].Exactly.AllocationMode = resourceapi.DeviceAllocationModeAll
	r := newDRARig(t, board.GPUs("node"), claim)
	devices, _ := r.schedule(testpod.Using(pinned("pod", "2"), "gpu"))
	expect.Equal(t, devices, "gpu-0 gpu-1 gpu-2 gpu-3")
}

func TestSteeringKeepsAClaimsFirstChoice(t *testing.T) {
	subrequest := func(name string, count int64) resourceapi.DeviceSubRequest {
		return resourceapi.DeviceSubRequest{
			Name:            name,
			DeviceClassName: testslice.GPUDriver,
			AllocationMode:  resourceapi.DeviceAllocationModeExactCount,
			Count:           count,
		}
	}
	claim := gpuClaim("gpu", 0)
	claim.Spec.Devices.Requests[0].Exactly = nil
	claim.Spec.Devices.Requests[0].FirstAvailable = []resourceapi.DeviceSubRequest{subrequest("many", 3), subrequest("one", 1)}
	r := newDRARig(t, board.GPUs("node"), claim)
	devices, _ := r.schedule(testpod.Using(pinned("pod", "2"), "gpu"))
	expect.Equal(t, devices, "gpu-0 gpu-1 gpu-2")
}

func TestAShareOfADeviceIsSteered(t *testing.T) {
	slice := board.GPUs("node")
	for i := range slice.Spec.Devices {
		slice.Spec.Devices[i].AllowMultipleAllocations = new(true)
	}
	share := func(name string) *resourceapi.ResourceClaim {
		claim := gpuClaim(name, 1)
		claim.Spec.Devices.Requests[0].Exactly.Capacity = &resourceapi.CapacityRequirements{
			Requests: map[resourceapi.QualifiedName]resource.Quantity{"memory": resource.MustParse("30Gi")},
		}
		return claim
	}
	r := newDRARig(t, slice, share("a"), share("b"), share("c"))
	r.run(pinned("running", "6"), 0)
	var got []string
	for _, name := range []string{"a", "b", "c"} {
		r.schedule(testpod.Using(pinned(name, "2"), name))
		got = append(got, r.pendingDevice(name))
	}
	expect.Equal(t, strings.Join(got, " "), "gpu-2 gpu-2 gpu-3")
}

// A whole GPU and its partition use the same counter.
func TestAPartitionOfADeviceIsSteered(t *testing.T) {
	slice := board.GPUs("node")
	counters := slice.DeepCopy()
	counters.Name = "counters"
	counters.Spec.Devices = nil
	whole := map[string]resourceapi.Counter{"memory": {Value: resource.MustParse("80Gi")}}
	half := map[string]resourceapi.Counter{"memory": {Value: resource.MustParse("40Gi")}}
	for i, gpu := range slice.Spec.Devices {
		counters.Spec.SharedCounters = append(counters.Spec.SharedCounters, resourceapi.CounterSet{Name: gpu.Name, Counters: whole})
		slice.Spec.Devices[i].ConsumesCounters = []resourceapi.DeviceCounterConsumption{{CounterSet: gpu.Name, Counters: whole}}
		partition := gpu.DeepCopy()
		partition.Name += "-mig"
		partition.Attributes["profile"] = resourceapi.DeviceAttribute{StringValue: new("3g.40gb")}
		partition.ConsumesCounters = []resourceapi.DeviceCounterConsumption{{CounterSet: gpu.Name, Counters: half}}
		slice.Spec.Devices = append(slice.Spec.Devices, *partition)
	}
	slice.Spec.Pool.ResourceSliceCount = 2
	counters.Spec.Pool.ResourceSliceCount = 2
	claim := gpuClaim("mig", 1)
	claim.Spec.Devices.Requests[0].Exactly.Selectors = testslice.Selecting(`'profile' in device.attributes['gpu.nvidia.com']`)

	r := newDRARig(t, slice, counters, claim, allocatedGPU("other", 2))
	r.run(pinned("running", "6"), 0)
	devices, _ := r.schedule(testpod.Using(pinned("pod", "2"), "mig"))
	expect.Equal(t, devices, "gpu-3-mig")
}

func TestDevicesThatDoNotSayWhereTheyAreHoldNoPodUp(t *testing.T) {
	slice := board.GPUs("node")
	for _, device := range slice.Spec.Devices {
		delete(device.Attributes, "resource.kubernetes.io/pciBusID")
		delete(device.Attributes, "resource.kubernetes.io/pcieRoot")
	}
	r := newDRARig(t, slice)
	r.run(pinned("running", "4"), 0)
	devices, hint := r.schedule(inStrictClass(withGPUResource("pod", "4", "1")))
	expect.Equal(t, devices, "gpu-0")
	expect.Equal(t, onNUMANode(hint, "1"), true)
}

func TestAPodThatIsReservedAgainKeepsItsDevices(t *testing.T) {
	r := newDRARig(t, board.GPUs("node"), gpuClaim("gpu", 1))
	r.run(pinned("running", "4"), 0)
	pod := testpod.Using(pinned("pod", "4"), "gpu")
	state, _ := r.filterBoth(pod)
	r.reserveBoth(state, pod)
	r.stock.Unreserve(t.Context(), state, pod, r.node.Name)
	r.plugin.Unreserve(t.Context(), state, pod, r.node.Name)
	expect.Equal(t, r.taken().Len(), 0)
	r.reserveBoth(state, pod)
	expect.Equal(t, r.pendingDevice("gpu"), "gpu-2")
}

func TestARefusalInReserveLeavesASharedClaimToTheOtherPod(t *testing.T) {
	r := newDRARig(t, board.GPUs("node"), gpuClaim("gpu", 1))
	second := inStrictClass(testpod.Using(pinned("second", "6"), "gpu"))
	state, _ := r.filterBoth(second)
	r.schedule(testpod.Using(pinned("first", "2"), "gpu"))
	r.run(pinned("running", "4"), 1)
	expect.Equal(t, r.plugin.Reserve(t.Context(), state, onNode(second, r.node.Name), r.node.Name).IsRejected(), true)
	r.stock.Unreserve(t.Context(), state, second, r.node.Name)
	r.plugin.Unreserve(t.Context(), state, second, r.node.Name)
	expect.Equal(t, r.taken().Has("gpu-0"), true)
}

func TestAPodThatAsksForNoGPUsHasNoClaims(t *testing.T) {
	r := newDRARig(t, board.GPUs("node"))
	expect.Equal(t, onNUMANode(r.reserve(withGPUResource("pod", "2", "0")), "0"), true)
}

func TestAfterARestartABoundPodIsAssumedBesideItsGPU(t *testing.T) {
	r := newDRARig(t, board.GPUs("node"), allocatedGPU("gpu", 2))
	r.bind(withHint(testpod.Using(pinned("bound", "2"), "gpu"), hintToNode1("bound")))
	expect.Equal(t, r.filter(pinned("large", "8")), noRoomFor("8"))
	expect.Equal(t, r.filter(pinned("small", "6")), "")
}
