package kubeletfiles

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/klog/v2"

	"github.com/berth/berth/checkpoint"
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
		data = append(data, '\n')
		if err == nil && !contains(f.path, data) {
			err = replace(f.path, data)
		}
		if err != nil {
			return fmt.Errorf("write %s: %w", f.path, err)
		}
	}
	return nil
}

// contains looks at the size first, so that it opens no pipe and reads no large file.
func contains(path string, data []byte) bool {
	if info, err := os.Stat(path); err != nil || info.Size() != int64(len(data)) {
		return false
	}
	old, _ := os.ReadFile(path) // a file that cannot be read is replaced
	return bytes.Equal(old, data)
}

func replace(path string, data []byte) error {
	disk, dir := checkpoint.OS{}, filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	temp := filepath.Join(dir, "."+filepath.Base(path)+".new")
	file, err := disk.Create(temp)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, 0)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = disk.Rename(temp, path)
	}
	if err != nil {
		return errors.Join(err, disk.Remove(temp))
	}
	return disk.Sync(dir)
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
