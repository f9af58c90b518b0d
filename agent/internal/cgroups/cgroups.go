// Package cgroups reads and writes the few cgroup files that the agent cannot reach through the container runtime.
package cgroups

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups/systemd"
	"k8s.io/utils/cpuset"
)

// NoQuota stands for the absence of a CFS quota, as it does in CRI.
const NoQuota = -1

// minQuota is the least that the kernel takes, in microseconds.
const minQuota = 1000

// Tree is the node's cgroup hierarchy.
type Tree struct {
	// Root is where it is mounted, such as /sys/fs/cgroup.
	Root string
	// SetUnitQuota is the function of that name, or a test's.
	SetUnitQuota func(ctx context.Context, unit string, milliCPU int64) error
}

// A Cgroup is a pod's or a container's.
type Cgroup struct {
	tree Tree
	// path is below the root of a hierarchy.
	path string
	// unit is a pod's slice. It is empty under the driver cgroupfs.
	unit string
}

// Pod returns the cgroup that a sandbox names as its parent. Under the driver systemd, that is a slice
// with or without its path.
func (t Tree) Pod(parent string) (Cgroup, error) {
	unit := path.Base(parent)
	if !strings.HasPrefix(unit, "pod") && !strings.Contains(unit, "-pod") {
		return Cgroup{}, fmt.Errorf("%q is not a pod's own cgroup", parent)
	}
	if !strings.HasSuffix(unit, ".slice") {
		return Cgroup{tree: t, path: parent}, nil
	}
	expanded, err := systemd.ExpandSlice(unit)
	return Cgroup{tree: t, path: expanded, unit: unit}, err
}

// PathOf returns the path of the cgroup that an OCI spec names. Under the driver systemd, the name is slice:prefix:id.
func PathOf(cgroupsPath string) (string, error) {
	parts := strings.Split(cgroupsPath, ":")
	if len(parts) != 3 {
		return cgroupsPath, nil
	}
	slice, err := systemd.ExpandSlice(parts[0])
	return path.Join(slice, parts[1]+"-"+parts[2]+".scope"), err
}

// Container returns the cgroup in which a container runs. Under the driver systemd, crun makes a child of the scope for that.
func (t Tree) Container(cgroupsPath string) (Cgroup, error) {
	outer, err := PathOf(cgroupsPath)
	child := Cgroup{tree: t, path: path.Join(outer, "container")}
	if _, err := os.Stat(child.file("cpuset.cpus")); err == nil && strings.HasSuffix(outer, ".scope") {
		return child, nil
	}
	return Cgroup{tree: t, path: outer}, err
}

func (t Tree) isVersion2() bool {
	_, err := os.Stat(filepath.Join(t.Root, "cgroup.controllers"))
	return err == nil
}

// file returns a file's path. Version 1 has a hierarchy for each controller, whose name the file's starts with.
func (c Cgroup) file(name string) string {
	if c.tree.isVersion2() {
		return filepath.Join(c.tree.Root, c.path, name)
	}
	controller, _, _ := strings.Cut(name, ".")
	return filepath.Join(c.tree.Root, controller, c.path, name)
}

func (c Cgroup) read(name string) (string, error) {
	text, err := os.ReadFile(c.file(name))
	return strings.TrimSpace(string(text)), err
}

func (c Cgroup) write(name, text string) error {
	file, err := os.OpenFile(c.file(name), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteString(text)
	return err
}

// Cpuset returns the CPUs and the memory nodes that were last written.
func (c Cgroup) Cpuset() (cpus, mems cpuset.CPUSet, err error) {
	if cpus, err = c.readSet("cpuset.cpus"); err != nil {
		return cpus, mems, err
	}
	mems, err = c.readSet("cpuset.mems")
	return cpus, mems, err
}

func (c Cgroup) readSet(name string) (cpuset.CPUSet, error) {
	text, err := c.read(name)
	if err != nil {
		return cpuset.New(), err
	}
	return cpuset.Parse(text)
}

// HasQuota reports whether the cgroup has a CFS quota of its own.
func (c Cgroup) HasQuota() (bool, error) {
	if c.tree.isVersion2() {
		text, err := c.read("cpu.max")
		return !strings.HasPrefix(text, "max"), err
	}
	text, err := c.read("cpu.cfs_quota_us")
	return text != strconv.Itoa(NoQuota), err
}

// Quota returns the microseconds of each period that a CPU limit allows.
func Quota(milliCPU, period int64) int64 { return max(milliCPU*period/1000, minQuota) }

// SetQuota takes NoQuota, or a CPU limit with the kubelet's period in microseconds.
//
// systemd writes what it has on record at each reload, and at each change to a unit, so it is told too.
// The file comes first, because systemd can be slow to answer.
func (c Cgroup) SetQuota(ctx context.Context, milliCPU, period int64) error {
	name, text := "cpu.cfs_quota_us", strconv.Itoa(NoQuota)
	if c.tree.isVersion2() {
		name, text = "cpu.max", "max" // with one value, the period stays
	}
	if milliCPU != NoQuota {
		text = strconv.FormatInt(Quota(milliCPU, period), 10)
	}
	if err := c.write(name, text); err != nil || c.unit == "" {
		return err
	}
	return c.tree.SetUnitQuota(ctx, c.unit, milliCPU)
}
