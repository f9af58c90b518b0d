package plugins

// The device plugin API has no PCI paths, but most plugins' ids lead to one. They are looked up when the
// plugin lists them, since virtual functions and drivers can come after the node has started.

import (
	"context"
	"io/fs"
	"maps"
	"path"
	"strings"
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
	finder := &finder{resource: in.resource, host: r.config.Locator, earlier: in.paths}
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
	answers := make(chan topology.PCIPath, len(devices))
	go func() {
		defer cancel()
		defer in.locating.Unlock()
		finder.findAll(ctx, devices, answers)
	}()
	<-ctx.Done()
	paths := pciPaths{}
	answered := devices[:len(answers)]
	if len(answered) < len(devices) {
		klog.FromContext(ctx).Info("Not all devices' PCI paths could be looked up", "resource", in.resource)
		maps.Copy(paths, in.paths)
	}
	for _, device := range answered {
		if found := <-answers; found != "" {
			paths[device.GetID()] = found
		}
	}
	return paths
}

// A finder looks up one list.
type finder struct {
	resource v1.ResourceName
	host     plugin.Locator
	root     fs.FS
	earlier  pciPaths
	gpus     map[string]string // addresses by UUID, once they are needed
}

// findAll sends one answer for each device, in order, until ctx ends.
func (f *finder) findAll(ctx context.Context, devices []*api.Device, answers chan<- topology.PCIPath) {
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
		answers <- found
	}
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
