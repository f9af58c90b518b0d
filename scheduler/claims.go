package scheduler

// This file reads a pod's claims, and the cluster's devices, once in each cycle.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unique"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/dynamic-resource-allocation/structured"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// gatherRetries is for the list of allocated devices, which fails if a claim changes while it is made.
var gatherRetries = wait.Backoff{Steps: 100}

// A claimReader is the scheduler's knowledge of DRA. The zero value is that of a scheduler without DRA.
type claimReader struct {
	manager fwk.SharedDRAManager
	// runners is nil if claims are not to be steered.
	runners dryRunners
}

// newClaimReader takes a function that may be nil.
func newClaimReader(ctx context.Context, handle fwk.Handle, newPlugin NewDynamicResources) (r claimReader, err error) {
	r.manager = handle.SharedDRAManager()
	if r.manager != nil && newPlugin != nil {
		r.runners, err = newDryRunners(ctx, handle, newPlugin)
	}
	return r, err
}

// podClaims are those of a pending pod. They are immutable.
type podClaims struct {
	claims []podClaim
	// extended are the pod's extended resources that a DeviceClass stands for.
	extended []v1.ResourceName
	// signature is the same for pods that would get the same devices in the same containers.
	signature unique.Handle[string]
}

// clusterDevices are what there is to allocate claims from, in one cycle. They are large, so a waiting pod does not keep them.
type clusterDevices struct {
	published publishedSlices
	allocated *structured.AllocatedState
	// partlyTaken are the devices of which a claim has a share.
	partlyTaken sets.Set[structured.DeviceID]
}

type podClaim struct {
	*resourceapi.ResourceClaim

	// nameInPod is what the pod's containers call it.
	nameInPod string
}

// publishedSlices are by the name of their node. Those that are not of one node have the empty name.
type publishedSlices map[string][]*resourceapi.ResourceSlice

// hasClaims reports whether a pod has ResourceClaims, or may get one for its extended resources.
func (r claimReader) hasClaims(pod *v1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 || len(r.extendedResources(pod)) > 0
}

func (r claimReader) extendedResources(pod *v1.Pod) (names []v1.ResourceName) {
	if r.manager == nil {
		return nil
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for name, count := range c.Resources.Limits {
			isExtended := strings.Contains(string(name), "/") && !count.IsZero()
			if isExtended && r.manager.DeviceClassResolver().GetDeviceClass(name) != nil {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (r claimReader) read(pod *v1.Pod) (*podClaims, *clusterDevices, error) {
	claims, err := r.claimsIn(pod)
	if err != nil {
		return nil, nil, err
	}
	all, err := r.clusterDevices()
	if err != nil {
		return nil, nil, err
	}
	p := &podClaims{claims: claims, extended: r.extendedResources(pod)}
	p.signature, err = r.sign(pod, p, all)
	return p, all, err
}

func (r claimReader) clusterDevices() (all *clusterDevices, err error) {
	all = &clusterDevices{}
	if all.published, err = r.slices(); err != nil {
		return nil, err
	}
	err = retry.OnError(gatherRetries, func(error) bool { return true }, func() (err error) {
		all.allocated, err = r.manager.ResourceClaims().GatherAllocatedState()
		return err
	})
	if err != nil {
		return nil, err
	}
	all.partlyTaken = sets.KeySet(all.allocated.AggregatedCapacity)
	for share := range all.allocated.AllocatedSharedDeviceIDs {
		all.partlyTaken.Insert(share.GetDeviceID())
	}
	return all, nil
}

// claimsIn leaves out the claim for the extended resources of a pending pod, which is from a bind that has failed.
func (r claimReader) claimsIn(pod *v1.Pod) (claims []podClaim, _ error) {
	refs := podspec.Claims(pod)
	if pod.Spec.NodeName == "" && pod.Status.ExtendedResourceClaimStatus != nil {
		refs = refs[:len(refs)-1]
	}
	for _, ref := range refs {
		claim, err := r.manager.ResourceClaims().Get(pod.Namespace, ref.Claim)
		if err != nil {
			return nil, err
		}
		claims = append(claims, podClaim{claim, ref.Name})
	}
	return claims, nil
}

func (r claimReader) slices() (publishedSlices, error) {
	all, err := r.manager.ResourceSlices().ListWithDeviceTaintRules()
	published := make(publishedSlices, len(all))
	for _, slice := range all {
		var node string
		if slice.Spec.NodeName != nil {
			node = *slice.Spec.NodeName
		}
		published[node] = append(published[node], slice)
	}
	return published, err
}

// sign also covers what every node has in common: the classes, and the devices on the network.
func (r claimReader) sign(pod *v1.Pod, p *podClaims, all *clusterDevices) (unique.Handle[string], error) {
	var text strings.Builder
	for _, claim := range p.claims {
		spec, err := claim.Spec.Marshal()
		if err != nil {
			return unique.Handle[string]{}, err
		}
		fmt.Fprintf(&text, "claim %s %q %s\n", claim.nameInPod, spec, claim.Status.Allocation)
	}
	fmt.Fprintf(&text, "%d init containers\n", len(pod.Spec.InitContainers))
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		fmt.Fprintf(&text, "container %s %t %v", c.Name, c.RestartPolicy != nil, c.Resources.Claims)
		for _, name := range p.extended {
			fmt.Fprintf(&text, " %s=%s", name, new(c.Resources.Limits[name]))
		}
		text.WriteString("\n")
	}
	all.signNetwork(&text)
	classes, err := r.manager.DeviceClasses().List()
	slices.SortFunc(classes, func(a, b *resourceapi.DeviceClass) int { return strings.Compare(a.Name, b.Name) })
	for _, class := range classes {
		fmt.Fprintf(&text, "class %s %s\n", class.Name, class.ResourceVersion)
	}
	return unique.Make(text.String()), err
}

func (all *clusterDevices) signNetwork(text *strings.Builder) {
	byName := func(a, b *resourceapi.ResourceSlice) int { return strings.Compare(a.Name, b.Name) }
	for _, slice := range slices.SortedFunc(slices.Values(all.published[""]), byName) {
		fmt.Fprintf(text, "slice %s %s", slice.Name, slice.ResourceVersion)
		for i := range slice.Spec.Devices {
			if id := idOf(slice, &slice.Spec.Devices[i]); all.allocated.AllocatedDevices.Has(id) || all.partlyTaken.Has(id) {
				fmt.Fprintf(text, " %d%v", i, all.allocated.AggregatedCapacity[id])
			}
		}
		text.WriteString("\n")
	}
}

// boundAllocations returns a function that finds the devices of a pod that is bound to the node. That function returns
// nil while they are not known. The slices are listed only once, and only if it is called.
func (r claimReader) boundAllocations(layout *topology.Layout) func(*v1.Pod, *state.Pod) *allocation {
	list := sync.OnceValues(r.slices)
	return func(pod *v1.Pod, entry *state.Pod) *allocation {
		if r.manager == nil {
			return nil
		}
		claims, err := r.claimsIn(pod)
		if err != nil || slices.ContainsFunc(claims, func(c podClaim) bool { return c.Status.Allocation == nil }) {
			return nil
		}
		published, err := list()
		if err != nil {
			return nil
		}
		return newNodeDevices(published[pod.Spec.NodeName], layout).allocationOf(entry, claims)
	}
}
