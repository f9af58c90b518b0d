package kubelet

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/resourceslice"
	"github.com/berth/berth/topology"
)

const (
	// slicesTimeout is the longest that the API server can hold up one pod.
	slicesTimeout = time.Second
	// slicesMaxAge is how long a list is trusted for the devices that are in it.
	slicesMaxAge = time.Minute
	// slicesPause follows a failure, so that a burst of pods waits only once for an API server that is away.
	slicesPause = 2 * time.Second
)

// A ClaimLocator finds where the devices of pods' ResourceClaims are. The kubelet names the devices, and the node's
// ResourceSlices say where they are. It lists those only when a pod has a claim, so a node without DRA costs the
// API server nothing. It is safe for concurrent use.
type ClaimLocator struct {
	// ListSlices returns the node's.
	ListSlices func(context.Context) ([]resourceapi.ResourceSlice, error)

	mu sync.Mutex
	// places is replaced, and never changed.
	places           resourceslice.Places
	listed, failedAt time.Time
}

// Locate returns, for each of the kubelet's pods, the devices of its claims. It waits for the API server for at most
// a second, and for at most half the time that ctx has left. A device whose place it cannot learn has none.
func (l *ClaimLocator) Locate(ctx context.Context, pods ...*api.PodResources) [][]topology.OutsideDevice {
	var keys []resourceslice.Key
	for _, pod := range pods {
		for _, device := range claimedBy(pod, nil) {
			keys = append(keys, resourceslice.Key{Driver: device.Driver, Pool: device.Pool, Device: device.ID})
		}
	}
	places := l.placesOf(ctx, keys)
	devices := make([][]topology.OutsideDevice, len(pods))
	for i, pod := range pods {
		devices[i] = claimedBy(pod, places)
	}
	return devices
}

func claimedBy(pod *api.PodResources, places resourceslice.Places) (devices []topology.OutsideDevice) {
	for _, container := range pod.GetContainers() {
		for _, claim := range container.GetDynamicResources() {
			for _, device := range claim.GetClaimResources() {
				key := resourceslice.Key{Driver: device.GetDriverName(), Pool: device.GetPoolName(), Device: device.GetDeviceName()}
				devices = append(devices, places.Device(key, claim.GetClaimName(), container.GetName()))
			}
		}
	}
	// The kubelet lists a claim's drivers in a random order.
	slices.SortStableFunc(devices, func(a, b topology.OutsideDevice) int { return cmp.Compare(a.Driver, b.Driver) })
	return devices
}

func (l *ClaimLocator) placesOf(ctx context.Context, keys []resourceslice.Key) resourceslice.Places {
	l.mu.Lock()
	known, listed, failedAt := l.places, l.listed, l.failedAt
	l.mu.Unlock()
	isNew := func(key resourceslice.Key) bool {
		_, seen := known[key]
		return !seen
	}
	isDue := slices.ContainsFunc(keys, isNew) || len(keys) > 0 && time.Since(listed) > slicesMaxAge
	if !isDue || time.Since(failedAt) < slicesPause {
		return known
	}
	places, err := l.list(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot list the node's ResourceSlices, so claims may not be aligned")
		l.failedAt = time.Now()
		return known
	}
	// A device can leave its slice while a pod has it, as a NIC does when it moves into the pod's network namespace.
	for _, key := range keys {
		if _, isListed := places[key]; !isListed {
			places[key] = known[key]
		}
	}
	l.places = places
	l.listed = time.Now()
	return places
}

func (l *ClaimLocator) list(ctx context.Context) (resourceslice.Places, error) {
	timeout := slicesTimeout
	if deadline, has := ctx.Deadline(); has {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	published, err := l.ListSlices(ctx)
	places := resourceslice.Places{}
	for i := range published {
		places.Add(&published[i])
	}
	return places, err
}

// MarkUncertain marks the devices that may be another container's. The kubelet lists all the devices of a claim for
// each container that uses any of the claim's requests.
func MarkUncertain(manifest *v1.Pod, devices []topology.OutsideDevice) {
	pod, err := ledger.NewPod(manifest)
	if err != nil {
		return // such a pod is never placed
	}
	for i := range devices {
		c := pod.Container(devices[i].Container)
		devices[i].Uncertain = c != nil && !usesWholeClaim(manifest, c, devices[i].Claim)
	}
}

func usesWholeClaim(manifest *v1.Pod, c *ledger.Container, claim string) bool {
	extended := manifest.Status.ExtendedResourceClaimStatus
	if extended == nil || extended.ResourceClaimName != claim {
		isPart := func(use ledger.ClaimRef) bool { return use.Claim == claim && use.Request != "" }
		return !slices.ContainsFunc(c.Claims, isPart)
	}
	isOthers := func(mapping v1.ContainerExtendedResourceRequest) bool { return !c.Uses(claim, mapping.RequestName) }
	return !slices.ContainsFunc(extended.RequestMappings, isOthers)
}
