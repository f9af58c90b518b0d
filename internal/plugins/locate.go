package plugins

// The device plugin API has no PCI paths, but most plugins' ids lead to one, and a GPU's path to its own memory.
// They are looked up when the plugin lists them, since virtual functions and drivers can come after the node has started.

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/nvidia"
	"github.com/berth/berth/topology"
)

// locateTimeout bounds how long the look-ups can hold up one list. NVIDIA's files hang when a GPU does.
const locateTimeout = 2 * time.Second

// A location is what has been found out about a device.
type location struct {
	path topology.PCIPath
	// ownMemory is the NUMA node that a GPU's memory is, if it is one.
	ownMemory topology.Set
}

// locations are by device id.
type locations map[string]location

// locate returns the locations of a list's devices. If that takes too long, it has those of the last list,
// and what it has found so far.
func (r *Registry) locate(ctx context.Context, in *instance, devices []*api.Device) locations {
	finder := &finder{resource: in.resource, host: r.config.Locator, earlier: in.locations}
	if machine := r.store.Snapshot().Allocatable().Machine; machine != nil {
		finder.root = machine.Root
		finder.nvidia = nvidia.NewDriver(machine.Root)
	}
	if finder.root == nil && finder.host == nil {
		return nil
	}
	// One that hangs must not be joined by another for each list.
	if !in.locating.TryLock() {
		return in.locations
	}
	ctx, cancel := context.WithTimeout(ctx, min(locateTimeout, r.config.Timeout))
	answers := make(chan location, len(devices))
	go func() {
		defer cancel()
		defer in.locating.Unlock()
		finder.findAll(ctx, devices, answers)
	}()
	<-ctx.Done()
	all := locations{}
	answered := devices[:len(answers)]
	if len(answered) < len(devices) {
		klog.FromContext(ctx).Info("Not all devices' PCI paths could be looked up", "resource", in.resource)
		maps.Copy(all, in.locations)
	}
	for _, device := range answered {
		if found := <-answers; found.path != "" {
			all[device.GetID()] = found
		}
	}
	return all
}

// A finder looks up one list.
type finder struct {
	resource v1.ResourceName
	host     plugin.Locator
	root     fs.FS
	earlier  locations
	nvidia   nvidia.Driver
}

// findAll sends one answer for each device, in order, until ctx ends.
func (f *finder) findAll(ctx context.Context, devices []*api.Device, answers chan<- location) {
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

func (f *finder) find(ctx context.Context, id string) location {
	found := location{path: f.pathOf(ctx, id)}
	if found.path != "" && f.root != nil {
		found.ownMemory = topology.NewSet(f.nvidia.MemoryNode(found.path.Address()))
	}
	return found
}

func (f *finder) pathOf(ctx context.Context, id string) topology.PCIPath {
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
	if known := f.earlier[id].path; known != "" {
		return known
	}
	address, _, _ := strings.Cut(id, "::") // some plugins number the replicas of a shared device
	return topology.ReadPCIPath(f.root, cmp.Or(f.nvidia.Address(id), address))
}
