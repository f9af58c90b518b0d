package adapter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/state"
)

// The kubelet never commits or aborts a resize. So a pod grows when the resize is admitted, and what it
// holds then follows its status: down once the runtime has the smaller size, or if a later admission
// handler has rejected the resize.

// offerLifetime is how long an admitted resize is held for while the status does not show it.
const offerLifetime = 30 * time.Second

// resizes has the admitted ones that the pods' statuses have yet to show. The zero value is ready.
type resizes struct {
	mu     sync.Mutex // held across each change of size
	offers map[types.UID]offer
}

type offer struct {
	sizes
	expires time.Time
}

// grow gives the pod the larger of each old and new size.
func (m *core) grow(ctx context.Context, pod *v1.Pod) error {
	m.resizes.mu.Lock()
	defer m.resizes.mu.Unlock()
	known := m.node.Snapshot().Pod(pod.UID)
	if known == nil || known.IsTrackedOnly() {
		return nil
	}
	asked, err := sizesAsked(pod, known)
	if err != nil || len(asked) == 0 {
		return err // without any, nothing of it is pinned
	}
	// A size that can never be had is refused now, even if it is a smaller one.
	if err := m.node.CheckResize(pod); err != nil {
		if refusal, ok := errors.AsType[*berth.Refusal](err); !ok || !refusal.Retryable {
			return err
		}
		m.sweep(ctx)
	}
	both := asked.max(sizesHeld(known))
	if _, err := m.node.Resize(ctx, both.applyTo(pod, known)); err != nil {
		if !maps.Equal(both, asked) {
			return fmt.Errorf("%w; the old and the new sizes are held at once, so shrink first, and grow in a second resize", err)
		}
		return err
	}
	if m.resizes.offers == nil {
		m.resizes.offers = map[types.UID]offer{}
	}
	m.resizes.offers[pod.UID] = offer{asked, time.Now().Add(offerLifetime)}
	return nil
}

// settleResizes reports whether any is still under way.
func (m *core) settleResizes(ctx context.Context) (underWay bool) {
	kubelet := m.kubelet.Load()
	for _, pod := range kubelet.activePods() {
		busy, err := m.settle(ctx, kubelet, pod)
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot follow a pod's resize", "pod", klog.KObj(pod))
		}
		underWay = underWay || busy
	}
	m.resizes.mu.Lock()
	defer m.resizes.mu.Unlock()
	maps.DeleteFunc(m.resizes.offers, func(_ types.UID, o offer) bool { return time.Now().After(o.expires) })
	return underWay || len(m.resizes.offers) > 0
}

func (m *core) settle(ctx context.Context, kubelet *kubeletView, pod *v1.Pod) (underWay bool, err error) {
	m.resizes.mu.Lock()
	defer m.resizes.mu.Unlock()
	s := m.node.Snapshot()
	status, reported := kubelet.statuses.GetPodStatus(pod.UID)
	if !reported || s.Accepts(pod.UID) != nil {
		return false, nil
	}
	known := s.Pod(pod.UID)
	held := sizesHeld(known)
	needed := sizesInUse(known, &status, overheadOf(pod))
	if offer, open := m.resizes.offers[pod.UID]; open && maps.Equal(offer.sizes, needed) {
		delete(m.resizes.offers, pod.UID)
	} else if open {
		needed = needed.max(offer.sizes)
	}
	switch {
	case !maps.Equal(needed, held):
		_, err = m.node.Resize(ctx, needed.applyTo(pod, known))
		return err == nil, err
	case !known.IsResizing():
		return false, m.followLocalRequests(ctx, pod, known)
	case slices.ContainsFunc(known.Containers, func(c state.Container) bool { return !c.Leaving.CPUs.IsEmpty() }):
		return true, nil // Berth frees those as soon as it has moved the container
	default:
		return false, m.node.ConfirmResize(ctx, held.applyTo(pod, known))
	}
}

// followLocalRequests tells the node what a pod's shared-local containers request now. That changes none of its sizes.
func (m *core) followLocalRequests(ctx context.Context, pod *v1.Pod, known *state.Pod) error {
	if !placement.HasLocalRequests(known) {
		return nil
	}
	_, err := m.node.Resize(ctx, sizesHeld(known).applyTo(pod, known))
	return err
}
