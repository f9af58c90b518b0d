package runc

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/devices"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/berth/berth"
	"github.com/berth/berth/state"
)

// Apply puts the result of PrepareContainer in a container's spec: its cpuset, no CFS quota if its CPUs
// are its own, and its devices, mounts, environment and annotations. What the spec has already under
// the same name or path stays. CDI devices are resolved from the usual folders.
//
// After an error, the spec may be half changed.
func Apply(spec *specs.Spec, options berth.ContainerOptions) error {
	if spec == nil {
		return errors.New("no spec to apply the options to")
	}
	spec.Linux, spec.Process = cmp.Or(spec.Linux, &specs.Linux{}), cmp.Or(spec.Process, &specs.Process{})
	spec.Linux.Resources = cmp.Or(spec.Linux.Resources, &specs.LinuxResources{})
	cpu := cmp.Or(spec.Linux.Resources.CPU, &specs.LinuxCPU{})
	spec.Linux.Resources.CPU = cpu
	if cpu.Cpus, cpu.Mems = cmp.Or(options.CPUs.String(), cpu.Cpus), cmp.Or(options.Mems.String(), cpu.Mems); options.Exclusive {
		cpu.Quota = nil
	}

	for _, env := range options.Env {
		if !slices.ContainsFunc(spec.Process.Env, func(entry string) bool { return strings.HasPrefix(entry, env.Key+"=") }) {
			spec.Process.Env = append(spec.Process.Env, env.Key+"="+env.Value)
		}
	}
	for _, annotation := range options.Annotations {
		if spec.Annotations == nil {
			spec.Annotations = map[string]string{}
		}
		spec.Annotations[annotation.Key] = cmp.Or(spec.Annotations[annotation.Key], annotation.Value)
	}
	for _, mount := range options.Mounts {
		addMount(spec, mount)
	}
	for _, node := range options.DeviceNodes {
		if err := addDevice(spec.Linux, node); err != nil {
			return err
		}
	}
	return addCDI(spec, options.CDIDevices)
}

func addMount(spec *specs.Spec, mount state.Mount) {
	if slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool { return m.Destination == mount.ContainerPath }) {
		return
	}
	access := "rw"
	if mount.ReadOnly {
		access = "ro"
	}
	spec.Mounts = append(spec.Mounts, specs.Mount{Destination: mount.ContainerPath, Source: mount.HostPath, Type: "bind", Options: []string{"rbind", "rprivate", access}})
}

func addDevice(linux *specs.Linux, node state.DeviceNode) error {
	if slices.ContainsFunc(linux.Devices, func(d specs.LinuxDevice) bool { return d.Path == node.ContainerPath }) {
		return nil
	}
	path, err := filepath.EvalSymlinks(node.HostPath)
	if err != nil {
		return fmt.Errorf("device %s: %w", node.HostPath, err)
	}
	device, err := devices.DeviceFromPath(path, node.Permissions)
	if err != nil {
		return fmt.Errorf("device %s: %w", node.HostPath, err)
	}
	kind := string(device.Type)
	linux.Devices = append(linux.Devices, specs.LinuxDevice{
		Path: node.ContainerPath, Type: kind, Major: device.Major, Minor: device.Minor, FileMode: &device.FileMode, UID: &device.Uid, GID: &device.Gid,
	})
	linux.Resources.Devices = append(linux.Resources.Devices, specs.LinuxDeviceCgroup{Allow: true, Type: kind, Major: &device.Major, Minor: &device.Minor, Access: node.Permissions})
	return nil
}

func addCDI(spec *specs.Spec, names []string) error {
	if len(names) == 0 {
		return nil
	}
	// A cache of its own, since a driver may have written the device's file just now.
	cache, err := cdi.NewCache(cdi.WithAutoRefresh(false))
	if err != nil {
		return err
	}
	if _, err := cache.InjectDevices(spec, names...); err != nil {
		return fmt.Errorf("CDI: %w", err)
	}
	return nil
}
