package plugin

import (
	"cmp"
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
	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/berth/berth/internal/unixsock"
)

// The pauses between tries at a plugin whose socket is still there.
const (
	firstRetry   = 100 * time.Millisecond
	longestRetry = 30 * time.Second
)

// errNotForUs ends the tries at a socket: its plugin is of another type, or has been told why not.
var errNotForUs = errors.New("not a usable device plugin")

type watchedSocket struct {
	file fs.FileInfo
	stop context.CancelFunc
}

// watch attends to each socket under WatchDir for as long as it is there. Events only prompt a look
// at the folder, so lost or reordered ones do no harm.
func (r *Registry) watch(ctx context.Context) error {
	dir, err := filepath.Abs(r.config.WatchDir)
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
				attending.Go(func() { r.attend(ctx, path) })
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

// attend keeps the plugin behind a socket registered until ctx ends.
func (r *Registry) attend(ctx context.Context, socket string) {
	for pause := firstRetry; ; pause = min(2*pause, longestRetry) {
		in, err := r.handshake(ctx, socket)
		if err == nil {
			select {
			case <-in.gone:
			case <-ctx.Done():
				in.disconnect()
			}
		} else if ctx.Err() == nil {
			klog.FromContext(ctx).V(2).Info("Not registering a plugin", "socket", socket, "cause", err)
		}
		if errors.Is(err, errNotForUs) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (r *Registry) handshake(ctx context.Context, socket string) (*instance, error) {
	conn, err := unixsock.Dial(socket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := registration.NewRegistrationClient(conn)
	call, cancel := context.WithTimeout(ctx, r.config.Timeout)
	defer cancel()
	info, err := client.GetInfo(call, &registration.InfoRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return nil, err
	}
	if info.GetType() != registration.DevicePlugin {
		// CSI and DRA drivers share the folder. They are not told "no", which would make them exit.
		return nil, fmt.Errorf("%w: its type is %.40q", errNotForUs, info.GetType())
	}

	endpoint := Endpoint{Resource: v1.ResourceName(info.GetName()), Versions: info.GetSupportedVersions()}
	endpoint.Socket, err = socketWithin(cmp.Or(info.GetEndpoint(), socket), r.config.WatchDir, r.config.Dir)
	var in *instance
	if err = cmp.Or(endpoint.Validate(), err); err != nil {
		klog.FromContext(ctx).Error(err, "Refused a device plugin", "socket", socket)
		err = fmt.Errorf("%w: %w", errNotForUs, err)
	} else {
		in, err = r.register(ctx, endpoint)
	}

	verdict := &registration.RegistrationStatus{PluginRegistered: err == nil}
	if err != nil {
		verdict.Error = err.Error()
	}
	notify, cancel := context.WithTimeout(ctx, r.config.Timeout)
	defer cancel()
	if _, notifyErr := client.NotifyRegistrationStatus(notify, verdict); notifyErr != nil && err == nil {
		in.disconnect()
		return nil, notifyErr
	}
	return in, err
}
