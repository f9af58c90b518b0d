package kubeletfiles

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/ledger"
)

// holdings gathers what the files say. The zero value is ready.
type holdings struct {
	pods      map[types.UID]*ledger.Pod
	resources []v1.ResourceName
	claims    []*ledger.Claim
}

func (h *holdings) pod(uid types.UID) *ledger.Pod {
	if h.pods == nil {
		h.pods = map[types.UID]*ledger.Pod{}
	}
	if h.pods[uid] == nil {
		h.pods[uid] = &ledger.Pod{UID: uid, Partial: true}
	}
	return h.pods[uid]
}

func (h *holdings) podLevel(uid types.UID) *ledger.PodLevel {
	pod := h.pod(uid)
	pod.PodLevel = cmp.Or(pod.PodLevel, &ledger.PodLevel{})
	return pod.PodLevel
}

// container returns a pointer that is valid until the next call.
func (h *holdings) container(uid types.UID, name string) *ledger.Container {
	pod := h.pod(uid)
	at, found := slices.BinarySearchFunc(pod.Containers, name, func(c ledger.Container, name string) int { return cmp.Compare(c.Name, name) })
	if !found {
		pod.Containers = slices.Insert(pod.Containers, at, ledger.Container{Name: name, Kind: ledger.Unknown})
	}
	return &pod.Containers[at]
}

func (h *holdings) list() (pods []*ledger.Pod) {
	for _, uid := range sortedKeys(h.pods) {
		pods = append(pods, h.pods[uid])
	}
	return pods
}

// hasDevicesBeyond reports whether the snapshot lacks the pod, or any of its devices.
func hasDevicesBeyond(pod *ledger.Pod, s *ledger.Snapshot) bool {
	known := s.Pod(pod.UID)
	if known == nil {
		return true
	}
	for _, c := range pod.Containers {
		for _, grant := range c.Devices {
			held := ledger.DeviceGrant{Devices: known.Devices(grant.Resource)}
			if !sets.New(held.IDs()...).HasAll(grant.IDs()...) {
				return true
			}
		}
	}
	return false
}

// granted leaves out reservations, which may come to nothing, and takes each resize for finished.
func granted(s *ledger.Snapshot) []*ledger.Pod {
	pods := slices.DeleteFunc(s.Pods(), func(pod *ledger.Pod) bool { return pod.Phase() == ledger.Admitting })
	for i, pod := range pods {
		if pod.IsResizing() {
			pods[i] = pod.Stripped(func(a *ledger.Assignment) { a.Leaving = ledger.Leaving{} })
		}
	}
	return pods
}

// byContainer is the files' way to list what containers hold.
type byContainer[T any] map[types.UID]map[string]T

func (b byContainer[T]) set(uid types.UID, container string, value T) {
	if b[uid] == nil {
		b[uid] = map[string]T{}
	}
	b[uid][container] = value
}

func (b byContainer[T]) dump(dump func(T) string) string {
	return dumpMap(b, func(containers map[string]T) string { return dumpMap(containers, dump) })
}
