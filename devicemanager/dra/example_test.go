package dra_test

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/devicemanager/dra"
)

// apiServer has one claim.
type apiServer struct{ claim *resourceapi.ResourceClaim }

func (a apiServer) ResourceClaim(context.Context, string, string) (*resourceapi.ResourceClaim, error) {
	return a.claim, nil
}

// To have a pod aligned with its claims, pass the result to Admit as berth.Near(devices...).
func ExampleLocate() {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "trainer", UID: "trainer-1"},
		Spec: v1.PodSpec{
			ResourceClaims: []v1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("big-gpu")}},
			Containers:     []v1.Container{{Name: "app", Resources: v1.ResourceRequirements{Claims: []v1.ResourceClaim{{Name: "gpu"}}}}},
		},
	}
	claim := &resourceapi.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "big-gpu", UID: "big-gpu-1"},
		Status: resourceapi.ResourceClaimStatus{
			ReservedFor: []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}},
			Allocation: &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{
				Results: []resourceapi.DeviceRequestAllocationResult{{Request: "one", Driver: "gpu.example.com", Pool: "node-1", Device: "gpu0"}},
			}},
		},
	}
	attributes := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"resource.kubernetes.io/numaNode": {IntValue: new(int64(1))}}
	published := []resourceapi.ResourceSlice{{Spec: resourceapi.ResourceSliceSpec{
		Driver: "gpu.example.com", Pool: resourceapi.ResourcePool{Name: "node-1"}, Devices: []resourceapi.Device{{Name: "gpu0", Attributes: attributes}},
	}}}

	devices, err := dra.Locate(context.Background(), apiServer{claim}, published, pod)
	if err != nil {
		panic(err)
	}
	for _, device := range devices {
		fmt.Println(device.Container, "needs", device.Name, "on NUMA node", device.Nodes)
	}
	// Output: app needs claim big-gpu on NUMA node 1
}
