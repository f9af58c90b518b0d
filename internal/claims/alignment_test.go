package claims_test

import (
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

func TestAClaimPullsCPUsAndMemoryToItsNode(t *testing.T) {
	onNode := func(name string, node resourceapi.DeviceAttribute) resourceapi.Device {
		return resourceapi.Device{Name: name, Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"resource.kubernetes.io/numaNode": node}}
	}
	published := []resourceapi.ResourceSlice{
		{Spec: resourceapi.ResourceSliceSpec{Driver: gpuDriver, Pool: resourceapi.ResourcePool{Name: "node", Generation: 2}, Devices: []resourceapi.Device{
			onNode("x0", resourceapi.DeviceAttribute{IntValue: new(int64(1))}), onNode("y0", resourceapi.DeviceAttribute{IntValue: new(int64(1))}), {Name: "nowhere0"},
		}}},
		{Spec: resourceapi.ResourceSliceSpec{Driver: gpuDriver, Pool: resourceapi.ResourcePool{Name: "node", Generation: 1}, Devices: []resourceapi.Device{
			onNode("x0", resourceapi.DeviceAttribute{IntValue: new(int64(0))}),
		}}},
	}
	for _, scope := range []topology.Scope{topology.ScopeContainer, topology.ScopePod} {
		r := newRig(t)
		r.config.Alignment.Scope = scope
		r.open(t.Context())
		r.publish(gpuClaim("x"), gpuClaim("y"), gpuClaim("nowhere"))
		admit := func(name string, claims ...string) (berth.Place, error) {
			pod := testpod.Using(testpod.New(name, "cpu=3 memory=1Gi"), claims...)
			devices, err := dra.Locate(t.Context(), r, published, pod)
			expect.NoError(t, err)
			grant, err := r.Admit(t.Context(), pod, berth.Near(devices...))
			return grant.Container("c0"), err
		}
		place, err := admit("a", "x", "nowhere")
		expect.NoError(t, err)
		expect.Equal(t, place.CPUs.String()+" "+place.Mems.String(), "4-6 1")

		_, err = admit("b", "y")
		expect.Equal(t, string(refused(t, err, nil, "near claim y on node 1").Reason), "TopologyAffinityError")
		place, err = admit("b", "nowhere")
		expect.NoError(t, err)
		expect.Equal(t, place.Mems.String(), "0")
	}
}

func TestAClaimWithoutANodeIsPlacedByItsPCIAttributes(t *testing.T) {
	for name, value := range map[resourceapi.QualifiedName]string{
		"resource.kubernetes.io/pcieRoot": "pci0000:80",
		"resource.kubernetes.io/pciBusID": "0000:81:00.0",
		"dra.net/pciAddress":              "0000:81:00.1",
	} {
		r := newRig(t)
		r.config.Machine.PCI = []topology.PCIDevice{{Path: "pci0000:80/0000:80:01.0/0000:81:00.0", Node: 1}}
		r.open(t.Context())
		r.publish(gpuClaim("x"))
		attributes := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
			name:               {StringValue: &value},
			"dra.net/numaNode": {IntValue: new(int64(-1))},
		}
		published := []resourceapi.ResourceSlice{{Spec: resourceapi.ResourceSliceSpec{
			Driver:  gpuDriver,
			Pool:    resourceapi.ResourcePool{Name: "node"},
			Devices: []resourceapi.Device{{Name: "x0", Attributes: attributes}},
		}}}
		pod := testpod.Using(testpod.New("a", "cpu=2 memory=1Gi"), "x")
		devices, err := dra.Locate(t.Context(), r, published, pod)
		expect.NoError(t, err)
		grant, err := r.Admit(t.Context(), pod, berth.Near(devices...))
		expect.NoError(t, err)
		expect.Equal(t, grant.Container("c0").Mems.String(), "1")
	}
}

func TestOfAListOfNUMANodesTheFirstCounts(t *testing.T) {
	device := resourceapi.Device{Name: "x0"}
	expect.NewerFields(t, &device, []byte(`{"attributes": {"resource.kubernetes.io/numaNode": {"ints": [1, 0]}}}`))
	slice := resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{
		Driver:  gpuDriver,
		Pool:    resourceapi.ResourcePool{Name: "node"},
		Devices: []resourceapi.Device{device},
	}}
	r := newRig(t)
	r.publish(gpuClaim("x"))
	found, err := dra.Locate(t.Context(), r, []resourceapi.ResourceSlice{slice}, user("a", "x"))
	expect.NoError(t, err)
	expect.Equal(t, found[0].Nodes.String(), "1")
}
