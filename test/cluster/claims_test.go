package cluster

// This file gives the cluster DRA: the drivers' classes and slices, and the controllers that make and free claims.

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourceinformers "k8s.io/client-go/informers/resource/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/internal/testing/testslice"
	"github.com/berth/berth/topology"
)

func (c *controlPlane) addDeviceClasses() {
	c.t.Helper()
	for _, class := range testslice.DeviceClasses() {
		_, err := c.client.ResourceV1().DeviceClasses().Create(c.t.Context(), class, metav1.CreateOptions{})
		expect.NoError(c.t, err)
	}
}

// startClaimControllers takes the names of further controllers.
func (c *controlPlane) startClaimControllers(more ...string) {
	c.t.Helper()
	kubeconfig := filepath.Join(c.t.TempDir(), "kubeconfig")
	writeKubeconfig(c.t, c.admin, kubeconfig)
	start(c.t, kubernetesProgram("kube-controller-manager"), "--kubeconfig", kubeconfig,
		"--leader-elect=false", "--secure-port", "0", "--kube-api-qps", "1000", "--kube-api-burst", "1000",
		"--controllers", strings.Join(append(more, "resourceclaim-controller", "garbage-collector-controller"), ","))
}

func (c *controlPlane) addTemplate(name string, spec resourceapi.ResourceClaimSpec) {
	c.t.Helper()
	template := &resourceapi.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Name: name}}
	template.Spec.Spec = spec
	templates := c.client.ResourceV1().ResourceClaimTemplates(metav1.NamespaceDefault)
	_, err := templates.Create(c.t.Context(), template, metav1.CreateOptions{})
	expect.NoError(c.t, err)
}

// usingTemplates has a pod's first container use a claim from each template.
func usingTemplates(pod *v1.Pod, names ...string) *v1.Pod {
	testpod.Using(pod, names...)
	for i, name := range names {
		pod.Spec.ResourceClaims[i] = v1.PodResourceClaim{Name: name, ResourceClaimTemplateName: &name}
	}
	return pod
}

// createWithClaim creates a pod, and a claim of the same name for its GPUs.
func (c *cluster) createWithClaim(pod *v1.Pod, gpus int) {
	c.t.Helper()
	claim := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}}
	claim.Spec = testslice.Asking(testslice.GPUDriver, int64(gpus))
	claims := c.client.ResourceV1().ResourceClaims(metav1.NamespaceDefault)
	_, err := claims.Create(c.t.Context(), claim, metav1.CreateOptions{})
	expect.NoError(c.t, err)
	testpod.Using(pod, "gpus").Spec.ResourceClaims[0].ResourceClaimName = &claim.Name
	c.create(pod)
}

// ResourceClaim implements dra.Claims.
func (c *controlPlane) ResourceClaim(ctx context.Context, namespace, name string) (*resourceapi.ResourceClaim, error) {
	return c.client.ResourceV1().ResourceClaims(namespace).Get(ctx, name, metav1.GetOptions{})
}

// publishSlices does the work of the node's drivers.
func (n *node) publishSlices(published ...*resourceapi.ResourceSlice) {
	c := n.cluster
	for _, slice := range published {
		_, err := c.client.ResourceV1().ResourceSlices().Create(c.t.Context(), slice, metav1.CreateOptions{})
		expect.NoError(c.t, err)
		n.slices = append(n.slices, *slice)
	}
}

func (n *node) claimedDevices(ctx context.Context, pod *v1.Pod) ([]topology.OutsideDevice, error) {
	if n.slices == nil {
		return nil, nil
	}
	return dra.Locate(ctx, n.cluster, n.slices, pod)
}

// forbidDoubleAllocation fails the test if two claims ever have one device. A watch has the writes in their order.
func (c *cluster) forbidDoubleAllocation() {
	c.t.Helper()
	var mu sync.Mutex
	holders := map[string]types.UID{}
	follow := func(before, after *resourceapi.ResourceClaim) {
		mu.Lock()
		defer mu.Unlock()
		for _, device := range devicesOf(before) {
			delete(holders, device)
		}
		for _, device := range devicesOf(after) {
			if holder, taken := holders[device]; taken {
				c.t.Errorf("%s is given to the claim %s, and %s has it", device, after.Name, holder)
			}
			holders[device] = after.UID
		}
	}
	asClaim := func(object any) *resourceapi.ResourceClaim {
		claim, _ := object.(*resourceapi.ResourceClaim)
		return claim
	}
	informer := resourceinformers.NewResourceClaimInformer(c.client, metav1.NamespaceDefault, 0, nil)
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { follow(nil, asClaim(object)) },
		UpdateFunc: func(before, after any) { follow(asClaim(before), asClaim(after)) },
		DeleteFunc: func(object any) { follow(asClaim(object), nil) },
	})
	expect.NoError(c.t, err)
	c.background.Go(func() { informer.RunWithContext(c.t.Context()) })
}

func devicesOf(claim *resourceapi.ResourceClaim) (devices []string) {
	if claim == nil || claim.Status.Allocation == nil {
		return nil
	}
	for _, result := range claim.Status.Allocation.Devices.Results {
		devices = append(devices, fmt.Sprint(result.Pool, "/", result.Device))
	}
	return devices
}
