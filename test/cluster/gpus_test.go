package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testslice"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// strictByDefault has a node refuse a pod whose claims are not beside its CPUs.
func strictByDefault(policy topology.Policy) class.Config {
	return class.Config{Default: "strict", Classes: []class.Class{{Name: "strict", TopologyPolicy: policy}}}
}

func TestGPUPodsAreAlignedInABurst(t *testing.T) {
	t.Parallel()
	t.Run("Berth", func(t *testing.T) {
		result := runGPUBurst(t, withBerth)
		expect.NoError(t, errors.Join(result.refusals...))
	})
	if testing.Short() {
		return
	}
	t.Run("the default scheduler", func(t *testing.T) {
		misaligned := 0
		for _, err := range runGPUBurst(t, withoutBerth).refusals {
			if refusal, ok := errors.AsType[*berth.Refusal](err); ok && refusal.Reason == state.TopologyAffinityError {
				misaligned++
			}
		}
		t.Logf("%d pods could not be aligned", misaligned)
		if misaligned == 0 {
			t.Error("no pod's devices and CPUs are apart, so the test shows nothing")
		}
	})
}

// A gpuBurst checks each pod that runs by the boards' wiring, of which the nodes and the scheduler know nothing.
type gpuBurst struct {
	*cluster

	refusals []error

	checked sync.Mutex
	// withDevices counts the pods that have run with any, and withBoth those with a GPU and a NIC.
	withDevices, withBoth, inOneRoot int
}

var gpuBoard = testslice.Board{NUMANodes: 2, Slots: 8}

func runGPUBurst(t *testing.T, profile string) *gpuBurst {
	t.Helper()
	pods := burstPods
	if testing.Short() {
		pods /= 4
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	b := &gpuBurst{cluster: startCluster(t)}
	b.longestDelay = 500 * time.Millisecond
	b.admitted = b.checkAlignment
	b.started = b.endSoon
	b.startClaimControllers()
	b.forbidDoubleAllocation()
	b.addDeviceClasses()
	b.addTemplate("gpu", testslice.Asking(testslice.GPUDriver, 1))
	b.addTemplate("gpus", testslice.Asking(testslice.GPUDriver, 2))
	b.addTemplate("nic", testslice.Asking(testslice.NICDriver, 1))
	b.addTemplate("both", askingForGPUAndNIC())
	for i := range pods / 50 {
		b.addGPUNode(i)
	}
	b.awaitPublished()

	server := b.version()
	b.refusals = b.playBurst(profile, pods, func(i int) *v1.Pod { return gpuPod(i, random, server) })
	expect.NoError(t, b.pods.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	eventually(t, func() error {
		claims, err := b.client.ResourceV1().ResourceClaims(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{})
		return errors.Join(err, want("claims left behind", len(claims.Items), 0))
	})
	t.Logf("%d pods have run with devices; of %d with a GPU and a NIC, %d had both in one PCIe root",
		b.withDevices, b.withBoth, b.inOneRoot)
	if b.withDevices < pods/4 {
		t.Error("too few pods have had devices")
	}
	return b
}

// addGPUNode gives every other node the newer of NVIDIA's drivers.
func (b *gpuBurst) addGPUNode(i int) {
	shape := topology.Synthetic{Sockets: 2, CoresPerCache: 8, ThreadsPerCore: 2, MemoryPerNode: 64 << 30}
	config := nodeConfig{Config: followingHints(b.t, shape), beforeCall: publishLate}
	config.Machine.PCI = gpuBoard.PCI()
	config.Classes = strictByDefault(topology.PolicySingleNUMANode)
	board := gpuBoard
	board.SaysNUMANode = i%2 == 1
	name := fmt.Sprint("node-", i)
	b.addNode(name, config).publishSlices(board.GPUs(name), board.NICs(name))
}

func askingForGPUAndNIC() resourceapi.ResourceClaimSpec {
	spec := testslice.Asking(testslice.GPUDriver, 1)
	nic := testslice.Asking(testslice.NICDriver, 1).Devices.Requests[0]
	nic.Name = "nic"
	spec.Devices.Requests = append(spec.Devices.Requests, nic)
	return spec
}

func gpuPod(i int, random *rand.Rand, server *version.Version) *v1.Pod {
	hasExtended := server.AtLeast(version.MajorMinor(1, 36))
	// An older controller manager can leave a pod with two templates without its claims for ever (kubernetes#138407).
	servesTwoTemplates := server.AtLeast(version.MajorMinor(1, 37))
	name := fmt.Sprint("pod-", i)
	container := fmt.Sprintf("cpu=%d memory=%dGi", 1+random.IntN(8), 1+random.IntN(8))
	switch kind := random.IntN(8); {
	case kind < 2:
		return newPod(name, container)
	case kind < 4 && hasExtended:
		return newPod(name, fmt.Sprintf("%s %s=%d", container, testslice.GPUResource, 1+random.IntN(2)))
	case kind < 5:
		return usingTemplates(newPod(name, container), "gpu")
	case kind < 6:
		return usingTemplates(newPod(name, container), "gpus")
	case servesTwoTemplates:
		return usingTemplates(newPod(name, container), "gpu", "nic")
	default:
		return usingTemplates(newPod(name, container), "both")
	}
}

func (b *gpuBurst) checkAlignment(a admission) {
	if len(a.claimed) == 0 {
		return
	}
	slots, drivers := sets.New[int](), sets.New[string]()
	cpus := a.grant.Pod().CPUs().CPUSet()
	for _, device := range a.claimed {
		slot := gpuBoard.SlotOf(device.ID)
		slots.Insert(slot)
		drivers.Insert(device.Driver)
		local := a.node.Config().Machine.Nodes[gpuBoard.NUMANodeOf(slot)].CPUs
		if cpus.IsEmpty() || !cpus.IsSubsetOf(local) {
			b.t.Errorf("%s runs on the CPUs %v, and has %s", a.pod.Name, cpus, device.ID)
		}
	}
	b.checked.Lock()
	defer b.checked.Unlock()
	b.withDevices++
	if drivers.Len() == 2 {
		b.withBoth++
		if slots.Len() == 1 {
			b.inOneRoot++
		}
	}
}
