package kubeletfiles

import (
	"context"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/wholefile"
	"github.com/berth/berth/state"
)

const (
	mirrorPause   = 50 * time.Millisecond // between writes, so that a burst of changes costs one
	mirrorRetry   = time.Second
	mirrorRefresh = 10 * time.Second
)

// Export writes the four files, each at once and durably. It leaves alone one that is up to date.
// A kubelet with the same machine and configuration starts on them.
func Export(s *state.Snapshot, dirs Dirs) error {
	for _, f := range dirs.formats() {
		data, err := f.write(s)
		if err == nil {
			err = wholefile.Write(f.path, append(data, '\n'))
		}
		if err != nil {
			return fmt.Errorf("write %s: %w", f.path, err)
		}
	}
	return nil
}

// Mirror exports the store's state after each change, and once more when ctx ends. No change waits for it.
// Within 10 s it also mends a file that something else has written or removed.
func Mirror(ctx context.Context, dirs Dirs, store *state.Store) {
	for last := false; !last; {
		last = ctx.Err() != nil
		changed, pause := store.Changed(), mirrorPause
		err := Export(store.Snapshot(), dirs)
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot keep the kubelet's state files current")
			pause = mirrorRetry
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		if err == nil {
			select {
			case <-ctx.Done():
			case <-changed:
			case <-time.After(mirrorRefresh):
			}
		}
	}
}
