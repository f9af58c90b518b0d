package plugin_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	resourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/internal/messages"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

const (
	gpuDriver   = "gpu.example.com"
	strictClass = "{name: strict, topologyPolicy: single-numa-node}"
)

// withSlices has gpu-0 on node 0 and gpu-1 on node 1, and counts the requests for them.
func withSlices(requests *atomic.Int64) func(*rig) {
	slice := resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{Driver: gpuDriver}}
	for node := range int64(2) {
		slice.Spec.Devices = append(slice.Spec.Devices, resourceapi.Device{
			Name:       fmt.Sprint("gpu-", node),
			Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"resource.kubernetes.io/numaNode": {IntValue: &node}},
		})
	}
	return func(r *rig) {
		r.listSlices = func(context.Context) ([]resourceapi.ResourceSlice, error) {
			requests.Add(1)
			return []resourceapi.ResourceSlice{slice}, nil
		}
	}
}

// prepare has the kubelet list the devices of the claim "gpus" for a pod.
func (r *rig) prepare(pod *v1.Pod, devices ...string) *v1.Pod {
	claim := &resourcesapi.DynamicResource{ClaimName: "gpus", ClaimNamespace: pod.Namespace}
	for _, name := range devices {
		claim.ClaimResources = append(claim.ClaimResources, &resourcesapi.ClaimResource{DriverName: gpuDriver, DeviceName: name})
	}
	r.change(func() { r.claims = map[string][]*resourcesapi.DynamicResource{pod.Name: {claim}} })
	return pod
}

func claiming(className, name, container string) *v1.Pod {
	return testpod.Using(testpod.InClass(className, name, container), "gpus")
}

// backedByDRA returns a pod of the class strict whose containers each have a request in the claim "gpus".
func backedByDRA(name string, containers ...string) *v1.Pod {
	pod := testpod.InClass("strict", name, containers...)
	status := &v1.PodExtendedResourceClaimStatus{ResourceClaimName: "gpus"}
	for _, c := range pod.Spec.Containers {
		mapping := v1.ContainerExtendedResourceRequest{ContainerName: c.Name, ResourceName: "example.com/gpu", RequestName: c.Name}
		status.RequestMappings = append(status.RequestMappings, mapping)
	}
	pod.Status.ExtendedResourceClaimStatus = status
	return pod
}

func TestAPodIsPinnedNearItsClaimsIfThereIsRoom(t *testing.T) {
	var requests atomic.Int64
	r := newRig(t, withSlices(&requests))
	r.define(strictClass)
	r.run(testpod.New("no claim", burstable), "api")
	expect.Equal(t, requests.Load(), 0)

	expect.Equal(t, r.run(r.prepare(claiming("", "near", "cpu=3 memory=1Gi"), "gpu-1"), "api"), "4-6/1/-1")
	expectIn(t, r.run(r.prepare(claiming("strict", "refused", two), "gpu-1"), "api"), "near claim gpus on node 1")
	expect.Equal(t, r.run(r.prepare(claiming("", "far", two), "gpu-1"), "api"), "1-2/0/-1")
	expect.Equal(t, requests.Load(), 1)

	s := r.Node().Snapshot()
	expect.Equal(t, planner.GrantOf(s, s.Pod("far")).Alignments()[0].NUMA, planner.NUMAMisaligned)
	listed := messages.Pod(s, s.Pod("far")).GetContainers()[0].GetDynamicResources()
	expect.Equal(t, listed[0].GetClaimResources()[0].GetDeviceName(), "gpu-1")
}

func TestAnExtendedResourceThatDRABacksIsAlignedToo(t *testing.T) {
	const withGPU = "cpu=1 memory=1Gi example.com/gpu=1"
	r := newRig(t, withSlices(new(atomic.Int64)))
	r.define(strictClass)
	expect.Equal(t, r.run(r.prepare(backedByDRA("one", withGPU), "gpu-1"), "api"), "4/1/-1")
	expectIn(t, r.run(r.prepare(backedByDRA("split", "cpu=1 memory=1Gi example.com/gpu=2"), "gpu-0", "gpu-1"), "api"), "cannot be aligned")

	// The kubelet lists both devices for each container, which may well have one each.
	expect.Equal(t, r.run(r.prepare(backedByDRA("two", withGPU, withGPU), "gpu-0", "gpu-1"), "api"), "1/0/-1")
	s := r.Node().Snapshot()
	expect.Equal(t, planner.GrantOf(s, s.Pod("two")).Alignments()[0].NUMA, "")
}

func TestAnAPIServerThatHangsCostsOnlyTheAlignment(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.listSlices = func(ctx context.Context) ([]resourceapi.ResourceSlice, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
	})
	r.define(strictClass)
	sandbox := r.sandbox(r.prepare(claiming("strict", "a", two), "gpu-1"), "api")
	expect.Equal(t, r.Node().Snapshot().Pod("a").CPUs().String(), "1-2")
	expect.Equal(t, r.create(sandbox), "1-2/0/-1")
}

func TestTheSchedulersViewForeseesTheKubeletsDevices(t *testing.T) {
	const withVF = " example.com/vf=1"
	vfOn := func(id string, node int64) *resourcesapi.ContainerDevices {
		onNode := &resourcesapi.TopologyInfo{Nodes: []*resourcesapi.NUMANode{{ID: node}}}
		return &resourcesapi.ContainerDevices{ResourceName: "example.com/vf", DeviceIds: []string{id}, Topology: onNode}
	}
	vfs := []*resourcesapi.ContainerDevices{vfOn("vf0", 0), vfOn("vf1", 0), vfOn("vf2", 1)}
	r := newRig(t, func(r *rig) { r.offered = vfs })
	expect.Eventually(t, "the adoption", func() bool { return !r.Node().Snapshot().Incomplete() })
	published := func() *planner.View {
		view, err := r.WithKubeletDevices(t.Context(), r.Node().View())
		expect.NoError(t, err)
		view, err = view.ForScheduling()
		expect.NoError(t, err)
		encoded, err := view.Encode()
		expect.NoError(t, err)
		view, err = planner.Decode(encoded)
		expect.NoError(t, err)
		return view
	}
	foresee := func(name string) string {
		verdict, err := published().Fit(t.Context(), testpod.New(name, two+withVF), planner.FitQuery{})
		expect.NoError(t, err)
		return fmt.Sprint(verdict.Nodes, verdict.Refusal)
	}
	run := func(name string, vf int) string {
		r.change(func() { r.devices = vfs[vf : vf+1] })
		return r.run(testpod.New(name, two+withVF), "api")
	}
	expect.Equal(t, foresee("a"), "0 <nil>")
	expect.Equal(t, run("a", 0), "1-2/0/-1")

	// The kubelet will take the other device on node 0, which has one CPU left.
	expectIn(t, foresee("b"), "near example.com/vf on node 0")
	expectIn(t, run("b", 1), "near example.com/vf on node 0")

	// The refused pod has that device all the same.
	expect.Equal(t, published().Snapshot().Pod("b").Phase(), state.Admitting)
	expectIn(t, foresee("b"), "near example.com/vf on node 0")
	expect.Equal(t, foresee("c"), "1 <nil>")

	r.change(func() { r.kubelet.TopologyPolicy = topology.PolicyNone })
	expect.Equal(t, len(published().Snapshot().Usage().Devices), 0)
}
