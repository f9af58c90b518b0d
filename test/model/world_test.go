package model_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	draapi "k8s.io/kubelet/pkg/apis/dra/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
)

// A fault is how the runtime takes the moves of one container.
type fault int

const (
	healthy fault = iota
	fails
	failsAfterMoving
	hangs
	faults
)

// A container runs, on its real cpuset. An empty one is no limit.
type container struct {
	berth.RunningContainer
	cpus, mems cpuset.CPUSet
	fault      fault
}

// world is what outlasts a restart of the node: the runtime, and a DRA driver.
type world struct {
	draapi.UnimplementedDRAPluginServer

	mu         sync.Mutex
	containers []*container
	// healed is closed to end the moves that hang.
	healed chan struct{}
	// inSandbox are the claims whose devices have left the host's namespace. A claim has its pod's UID.
	inSandbox sets.Set[types.UID]
}

func (w *world) change(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) running() (copies []container) {
	w.change(func() {
		for _, c := range w.containers {
			copies = append(copies, *c)
		}
	})
	return copies
}

func (w *world) runs(pod types.UID) bool {
	return slices.ContainsFunc(w.running(), func(c container) bool { return c.Pod == pod })
}

func (w *world) Move(ctx context.Context, move berth.Move) error {
	w.mu.Lock()
	at := slices.IndexFunc(w.containers, func(c *container) bool { return c.ID == move.ID })
	if at < 0 {
		w.mu.Unlock()
		return nil
	}
	c, healed := w.containers[at], w.healed
	fault := c.fault
	if fault == healthy || fault == failsAfterMoving {
		if !move.CPUs.IsEmpty() {
			c.cpus = move.CPUs
		}
		if !move.Mems.IsEmpty() {
			c.mems = move.Mems
		}
	}
	w.mu.Unlock()
	if fault == hangs {
		select {
		case <-healed:
		case <-ctx.Done():
		}
	}
	if fault != healthy {
		return errors.New("the runtime has failed")
	}
	return nil
}

func (w *world) heal() {
	w.change(func() {
		for _, c := range w.containers {
			c.fault = healthy
		}
		close(w.healed)
		w.healed = make(chan struct{})
	})
}

// rootPorts has the PCIe root port of each GPU and NIC, by the last digit of its id. Ports 0 and 1 are on NUMA node 0.
// So the first GPU has no NIC beside it, and the last has two.
var rootPorts = map[v1.ResourceName][]int{gpu: {0, 1, 2, 3}, nic: {1, 2, 3, 3}}

func rootPortOf(resource v1.ResourceName, id string) int {
	return rootPorts[resource][id[len(id)-1]-'0']
}

func (w *world) LocateDevice(_ context.Context, resource v1.ResourceName, id string) string {
	port := rootPortOf(resource, id)
	bus := map[v1.ResourceName]int{gpu: 1, nic: 2}[resource]
	return fmt.Sprintf("/sys/devices/pci0000:%d0/0000:00:0%d.0/0000:%[2]d%d:00.%s", port/2, port, bus, id[len(id)-1:])
}

func (w *world) ResourceClaim(_ context.Context, namespace, name string) (*resourceapi.ResourceClaim, error) {
	claim := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name)}}
	claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{UID: claim.UID}}
	claim.Status.Allocation = &resourceapi.AllocationResult{}
	claim.Status.Allocation.Devices.Results = []resourceapi.DeviceRequestAllocationResult{{Request: "r", Driver: driver, Pool: "p", Device: name}}
	return claim, nil
}

func (w *world) NodePrepareResources(_ context.Context, request *draapi.NodePrepareResourcesRequest) (*draapi.NodePrepareResourcesResponse, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	replies := map[string]*draapi.NodePrepareResourceResponse{}
	for _, claim := range request.GetClaims() {
		replies[claim.GetUid()] = &draapi.NodePrepareResourceResponse{}
		if w.inSandbox.Has(types.UID(claim.GetUid())) {
			replies[claim.GetUid()].Error = "the interface is not in the host's namespace"
		}
	}
	return &draapi.NodePrepareResourcesResponse{Claims: replies}, nil
}

func (w *world) NodeUnprepareResources(_ context.Context, request *draapi.NodeUnprepareResourcesRequest) (*draapi.NodeUnprepareResourcesResponse, error) {
	replies := map[string]*draapi.NodeUnprepareResourceResponse{}
	for _, claim := range request.GetClaims() {
		replies[claim.GetUid()] = &draapi.NodeUnprepareResourceResponse{}
	}
	return &draapi.NodeUnprepareResourcesResponse{Claims: replies}, nil
}

// lists is a Host whose answer is older than what happens in meanwhile.
type lists struct {
	pods      []types.UID
	running   []berth.RunningContainer
	meanwhile func(context.Context) error
}

func (l lists) ActivePods(context.Context) ([]types.UID, error) { return l.pods, nil }

func (l lists) RunningContainers(ctx context.Context) ([]berth.RunningContainer, error) {
	return l.running, l.meanwhile(ctx)
}
