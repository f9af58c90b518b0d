// Package pluginwatch finds plugins that put a pluginregistration/v1 socket in a folder.
package pluginwatch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"k8s.io/klog/v2"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// Watcher registers the plugins of one type, and leaves the others alone.
type Watcher struct {
	Dir, Type string
	// Timeout is the deadline of each call to a plugin.
	Timeout time.Duration
	// Register connects to a plugin until the context ends, and closes gone if the plugin must register again.
	// It is tried again after an error, unless that wraps ErrUnusable.
	Register func(context.Context, *registration.PluginInfo) (gone <-chan struct{}, err error)
}

type watchedSocket struct {
	file fs.FileInfo
	stop context.CancelFunc
}

// Run attends to each socket under Dir for as long as it is there. Events only prompt a look
// at the folder, so lost or reordered ones do no harm.
func (w Watcher) Run(ctx context.Context) error {
	dir, err := filepath.Abs(w.Dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o750)
	}
	if err != nil {
		return err
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %s: %w", dir, err)
	}
	var attending sync.WaitGroup
	defer attending.Wait()
	defer watcher.Close()
	look := make(chan struct{}, 1)
	attending.Go(func() { coalesce(watcher, look) })
	if err := watcher.Add(dir); err != nil {
		return fmt.Errorf("watch %s: %w", dir, err)
	}

	watched := map[string]watchedSocket{}
	for {
		present := findSockets(klog.FromContext(ctx), watcher, dir)
		for path, socket := range watched {
			// A new socket can be given the inode of the one that it replaces.
			if file := present[path]; file == nil || !os.SameFile(file, socket.file) || !file.ModTime().Equal(socket.file.ModTime()) {
				socket.stop()
				delete(watched, path)
			}
		}
		for path, file := range present {
			if _, known := watched[path]; !known {
				ctx, stop := context.WithCancel(ctx)
				watched[path] = watchedSocket{file, stop}
				attending.Go(func() { w.attend(ctx, path) })
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-look:
		}
	}
}

// coalesce reads the watcher until it is closed. That takes a goroutine of its own: fsnotify can hold
// its lock while it sends an error, and would then deadlock with a reader that calls Add.
func coalesce(watcher *fsnotify.Watcher, look chan<- struct{}) {
	for open := true; open; {
		select {
		case _, open = <-watcher.Events:
		case _, open = <-watcher.Errors:
		}
		select {
		case look <- struct{}{}:
		default:
		}
	}
}

// findSockets also has the watcher follow each folder, before it looks inside.
func findSockets(logger klog.Logger, watcher *fsnotify.Watcher, dir string) map[string]fs.FileInfo {
	sockets := map[string]fs.FileInfo{}
	// The trailing separator makes the walk follow a folder that is a link.
	_ = filepath.WalkDir(dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir():
			err = watcher.Add(path)
		case entry.Type() == fs.ModeSocket && !strings.HasPrefix(entry.Name(), "."):
			var file fs.FileInfo
			if file, err = entry.Info(); err == nil {
				sockets[path] = file
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			logger.Error(err, "Cannot look for plugins", "path", path)
		}
		return nil
	})
	return sockets
}
