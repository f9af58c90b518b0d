package plugins

// The device plugin API has no PCI paths, but most plugins' ids lead to one. They are looked up when the
// plugin lists them, since virtual functions and drivers can come after the node has started.

import (
	"context"
	"io/fs"
	"maps"
	"path"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/topology"
)

// locateTimeout bounds how long the look-ups can hold up one list. NVIDIA's files hang when a GPU does.
const locateTimeout = 2 * time.Second

// pciPaths are by device id.
type pciPaths map[string]topology.PCIPath

// locate returns the paths of a list's devices. If that takes too long, it has those of the last list,
// and what it has found so far.
func (r *Registry) locate(ctx context.Context, in *instance, devices []*api.Device) pciPaths {
	finder := &finder{resource: in.resource, host: r.config.Locator, earlier: in.paths, found: pciPaths{}}
	if machine := r.store.Snapshot().Allocatable().Machine; machine != nil {
		finder.root = machine.Root
	}
	if finder.root == nil && finder.host == nil {
		return nil
	}
	// One that hangs must not be joined by another for each list.
	if !in.locating.TryLock() {
		return in.paths
	}
	ctx, cancel := context.WithTimeout(ctx, min(locateTimeout, r.config.Timeout))
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer in.locating.Unlock()
		finder.findAll(ctx, devices)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
	finder.mu.Lock()
	defer finder.mu.Unlock()
	if finder.complete {
		return finder.found
	}
	klog.FromContext(ctx).Info("Not all devices' PCI paths could be looked up", "resource", in.resource)
	paths := pciPaths{}
	maps.Copy(paths, in.paths)
	maps.Copy(paths, finder.found)
	return paths
}

// A finder looks up one list.
type finder struct {
	resource v1.ResourceName
	host     plugin.Locator
	root     fs.FS
	earlier  pciPaths
	gpus     map[string]string // addresses by UUID, once they are needed

	mu       sync.Mutex
	found    pciPaths
	complete bool
}

func (f *finder) findAll(ctx context.Context, devices []*api.Device) {
	defer func() {
		if cause := recover(); cause != nil {
			klog.FromContext(ctx).Error(nil, "The host's look-up of a device has panicked", "cause", cause)
		}
	}()
	for _, device := range devices {
		found := f.find(ctx, device.GetID())
		if ctx.Err() != nil {
			return
		}
		if found != "" {
			f.mu.Lock()
			f.found[device.GetID()] = found
			f.mu.Unlock()
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.complete = true
}

func (f *finder) find(ctx context.Context, id string) topology.PCIPath {
	if f.host != nil {
		if answer := f.host.LocateDevice(ctx, f.resource, id); answer != "" {
			if found, err := topology.ParsePCIPath(answer); err == nil {
				return found
			}
			return topology.ReadPCIPath(f.root, answer)
		}
	}
	if f.root == nil {
		return ""
	}
	if known := f.earlier[id]; known != "" {
		return known
	}
	// NVIDIA's plugin numbers the replicas of a shared GPU.
	id, _, _ = strings.Cut(id, "::")
	if strings.HasPrefix(id, "GPU-") {
		id = f.addressOfGPU(id)
	}
	return topology.ReadPCIPath(f.root, id)
}

func (f *finder) addressOfGPU(uuid string) string {
	if f.gpus != nil {
		return f.gpus[uuid]
	}
	f.gpus = map[string]string{}
	files, _ := fs.Glob(f.root, "proc/driver/nvidia/gpus/*/information")
	for _, file := range files {
		text, _ := fs.ReadFile(f.root, file) // a GPU that has gone has no path
		_, rest, _ := strings.Cut(string(text), "GPU UUID:")
		line, _, _ := strings.Cut(rest, "\n")
		f.gpus[strings.TrimSpace(line)] = path.Base(path.Dir(file))
	}
	return f.gpus[uuid]
}
