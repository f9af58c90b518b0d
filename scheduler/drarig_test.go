package scheduler

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/dynamic-resource-allocation/deviceclass/extendedresourcecache"
	"k8s.io/dynamic-resource-allocation/resourceslice/tracker"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/util/assumecache"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testslice"
	"github.com/berth/berth/topology"
)

// board has the slots 0 and 1 on NUMA node 0, and 2 and 3 on node 1.
var board = testslice.Board{NUMANodes: 2, Slots: 4}

// A draRig is a rig with the stock plugin DynamicResources beside Berth's.
type draRig struct {
	*rig

	client  kubernetes.Interface
	factory informers.SharedInformerFactory
	manager fwk.SharedDRAManager
	stock   allocatingPlugin
}

func newStockPlugin(ctx context.Context, handle fwk.Handle) (fwk.Plugin, error) {
	features := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)
	return dynamicresources.New(ctx, &config.DynamicResourcesArgs{}, handle, features)
}

// newDRARig takes the node's slices and the cluster's claims. The node has the class "strict".
func newDRARig(t testing.TB, objects ...runtime.Object) *draRig {
	t.Helper()
	ctx := klog.NewContext(t.Context(), klog.Logger{})
	r := &draRig{rig: newRig(t, func(c *berth.Config) {
		c.Machine.PCI = board.PCI()
		c.Classes.Classes = []class.Class{{Name: "strict", TopologyPolicy: topology.PolicySingleNUMANode}}
	})}
	for _, deviceClass := range testslice.DeviceClasses() {
		objects = append(objects, deviceClass)
	}
	r.client = fake.NewClientset(objects...)
	r.factory = informers.NewSharedInformerFactory(r.client, 0)
	api := r.factory.Resource().V1()
	claims := assumecache.NewAssumeCache(klog.Logger{}, api.ResourceClaims().Informer(), "claims", "", nil)
	published, err := tracker.StartTracker(ctx, tracker.Options{SliceInformer: api.ResourceSlices(), KubeClient: r.client})
	expect.NoError(t, err)
	r.manager = dynamicresources.NewDRAManager(ctx, claims, published, r.factory)
	resolver, _ := r.manager.DeviceClassResolver().(*extendedresourcecache.ExtendedResourceCache)
	_, err = api.DeviceClasses().Informer().AddEventHandler(resolver)
	expect.NoError(t, err)

	stock, err := newStockPlugin(ctx, r)
	expect.NoError(t, err)
	r.stock, _ = stock.(allocatingPlugin)
	r.plugin.dra, err = newClaimReader(ctx, r, newStockPlugin)
	expect.NoError(t, err)
	r.factory.Start(ctx.Done())
	r.factory.WaitForCacheSync(ctx.Done())
	expect.Eventually(t, "the scheduler's caches", func() bool {
		isMissing := func(object runtime.Object) bool { return !r.has(object) }
		return resolver.GetDeviceClass(testslice.GPUResource) != nil && !slices.ContainsFunc(objects, isMissing)
	})
	return r
}

func (r *draRig) has(object runtime.Object) bool {
	claim, isClaim := object.(*resourceapi.ResourceClaim)
	if !isClaim {
		return true
	}
	_, err := r.manager.ResourceClaims().Get(claim.Namespace, claim.Name)
	return err == nil && (claim.Status.Allocation == nil || r.taken().Has(claim.Status.Allocation.Devices.Results[0].Device))
}

func (r *draRig) ProfileName() string { return "rig" }

func (r *draRig) ClientSet() kubernetes.Interface { return r.client }

func (r *draRig) SharedInformerFactory() informers.SharedInformerFactory { return r.factory }

func (r *draRig) SharedDRAManager() fwk.SharedDRAManager { return r.manager }

func newClaim(name string, spec resourceapi.ResourceClaimSpec) *resourceapi.ResourceClaim {
	meta := metav1.ObjectMeta{Namespace: v1.NamespaceDefault, Name: name, UID: types.UID(name), ResourceVersion: "1"}
	return &resourceapi.ResourceClaim{ObjectMeta: meta, Spec: spec}
}

func gpuClaim(name string, count int64) *resourceapi.ResourceClaim {
	return newClaim(name, testslice.Asking(testslice.GPUDriver, count))
}

// allocatedGPU returns a claim that has the GPU of a slot.
func allocatedGPU(name string, slot int) *resourceapi.ResourceClaim {
	claim := gpuClaim(name, 1)
	claim.Status.Allocation = &resourceapi.AllocationResult{}
	claim.Status.Allocation.Devices.Results = []resourceapi.DeviceRequestAllocationResult{
		{Request: "device", Driver: testslice.GPUDriver, Pool: "node", Device: fmt.Sprint("gpu-", slot)},
	}
	return claim
}

// taken returns the names of the devices that are allocated or reserved, in whole or in part.
func (r *draRig) taken() sets.Set[string] {
	names := sets.New[string]()
	state, err := r.manager.ResourceClaims().GatherAllocatedState()
	if err != nil {
		return names // a claim has just changed
	}
	for id := range state.AllocatedDevices.Union(sets.KeySet[structured.DeviceID](state.AggregatedCapacity)) {
		names.Insert(id.Device.String())
	}
	return names
}

// filterBoth returns the cycle's state, and the first of the two plugins' reasons.
func (r *draRig) filterBoth(pod *v1.Pod) (fwk.CycleState, string) {
	ctx, state := r.t.Context(), r.begin(pod)
	_, status := r.stock.PreFilter(ctx, state, pod, nil)
	if status.IsSuccess() {
		status = r.stock.Filter(ctx, state, pod, r.info())
	}
	if status.IsSuccess() {
		status = r.plugin.Filter(ctx, state, pod, r.info())
	}
	return state, status.Message()
}

// schedule returns the devices that the stock plugin has reserved for a pod, and the pod's hint.
func (r *draRig) schedule(pod *v1.Pod) (devices, hint string) {
	r.t.Helper()
	before := r.taken()
	state, reason := r.filterBoth(pod)
	expect.Equal(r.t, reason, "")
	r.reserveBoth(state, pod)
	return strings.Join(sets.List(r.taken().Difference(before)), " "), r.plugin.reservations.of(r.bind(pod)).hint
}

func (r *draRig) reserveBoth(state fwk.CycleState, pod *v1.Pod) {
	r.t.Helper()
	pod = onNode(pod, r.node.Name)
	expect.NoError(r.t, r.plugin.Reserve(r.t.Context(), state, pod, r.node.Name).AsError())
	expect.NoError(r.t, r.stock.Reserve(r.t.Context(), state, pod, r.node.Name).AsError())
}

// pendingDevice returns the first device that the stock plugin has reserved for a claim.
func (r *draRig) pendingDevice(claim string) string {
	return r.manager.ResourceClaims().GetPendingAllocation(types.UID(claim)).Devices.Results[0].Device
}

func ownedBy(pod string) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: pod, UID: types.UID(pod), Controller: new(true)}
}

func inStrictClass(pod *v1.Pod) *v1.Pod {
	pod.Annotations = map[string]string{class.Annotation: "strict"}
	return pod
}
