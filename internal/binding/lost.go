package binding

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/internal/ledger"
)

// deviceGrace is how long a start waits for a device that may yet come back.
const deviceGrace = 5 * time.Minute

type grantKey struct {
	pod       types.UID
	container string
	resource  v1.ResourceName
}

// grant returns nil if the pod no longer has it.
func (k grantKey) grant(s *ledger.Snapshot) *ledger.DeviceGrant {
	if pod := s.Pod(k.pod); pod != nil && pod.Container(k.container) != nil {
		return pod.Container(k.container).Grant(k.resource)
	}
	return nil
}

// failedStarts knows since when a device that is not healthy has kept each container from starting.
type failedStarts struct {
	mu    sync.Mutex
	since map[grantKey]time.Time
}

func (f *failedStarts) note(s *ledger.Snapshot, key grantKey, now time.Time) (failingFor time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.since == nil {
		f.since = map[grantKey]time.Time{}
	}
	if _, known := f.since[key]; !known {
		maps.DeleteFunc(f.since, func(other grantKey, _ time.Time) bool { return other.grant(s) == nil })
		f.since[key] = now
	}
	return now.Sub(f.since[key])
}

func (f *failedStarts) forget(key grantKey) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.since, key)
}

// hasLostDevice follows a failed start. A device is lost if the plugin lists others without it after a
// reboot, or if it has not been healthy for the whole grace.
func (b *Binder) hasLostDevice(key grantKey) bool {
	s := b.Store.Snapshot()
	grant := key.grant(s)
	pool, offered := s.Usage().Pool(key.resource)
	if grant == nil || !offered || !pool.Connected() || s.Incomplete() || unhealthyDevice(grant, pool) == "" {
		b.failedStarts.forget(key)
		return false
	}
	unlisted := pool.Positions(grant.Devices).Len() < len(grant.Devices)
	if unlisted && len(pool.Devices) > 0 && grant.BootID != b.BootID {
		return true
	}
	return b.failedStarts.note(s, key, b.Clock.Now()) >= deviceGrace
}

// unhealthyDevice returns an id for a message, or "".
func unhealthyDevice(grant *ledger.DeviceGrant, pool ledger.DevicePool) string {
	for _, device := range grant.Devices {
		if !pool.IsHealthy(device.ID) {
			return clip.Name(device.ID)
		}
	}
	return ""
}

// replaceDevices gives a container others for its devices that are not healthy, or refuses it.
func (b *Binder) replaceDevices(ctx context.Context, key grantKey) error {
	klog.FromContext(ctx).Info("Replacing a device that is gone",
		"podUID", key.pod, "container", key.container, "resource", key.resource)
	_, _, err := b.addDevices(ctx, key)
	if refusal, ok := errors.AsType[*ledger.Refusal](err); ok {
		refusal.Detail = "one of its devices is gone, and cannot be replaced: " + refusal.Detail
	}
	return err
}
