package cgroups

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

func TestAPodsQuotaIsLiftedUnderEachDriverAndVersion(t *testing.T) {
	const slice = "kubepods-pod1.slice"
	for name, c := range map[string]struct{ parent, file, lifted, unit string }{
		"cgroupfs":            {"/kubepods/pod1", "kubepods/pod1/cpu.max", "max", ""},
		"systemd, containerd": {"/kubepods.slice/" + slice, "kubepods.slice/" + slice + "/cpu.max", "max", slice},
		"systemd, CRI-O":      {slice, "kubepods.slice/" + slice + "/cpu.max", "max", slice},
		"version 1":           {"/kubepods/pod1", "cpu/kubepods/pod1/cpu.cfs_quota_us", "-1", ""},
	} {
		t.Run(name, func(t *testing.T) {
			var told string
			tree := Tree{Root: t.TempDir(), SetUnitQuota: func(_ context.Context, unit string, _ int64) error {
				told = unit
				return nil
			}}
			file := filepath.Join(tree.Root, c.file)
			expect.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o750), os.WriteFile(file, []byte("200000"), 0o600)))
			if c.lifted == "max" {
				expect.NoError(t, os.WriteFile(filepath.Join(tree.Root, "cgroup.controllers"), nil, 0o600))
			}
			cgroup, err := tree.Pod(c.parent)
			expect.NoError(t, err)
			for milliCPU, wanted := range map[int64]string{NoQuota: c.lifted, 1500: "75000", 1: "1000"} {
				expect.NoError(t, cgroup.SetQuota(t.Context(), milliCPU, 50_000))
				text, err := os.ReadFile(file)
				hasQuota, quotaErr := cgroup.HasQuota()
				expect.NoError(t, errors.Join(err, quotaErr))
				expect.Equal(t, string(text), wanted)
				expect.Equal(t, hasQuota, milliCPU != NoQuota)
			}
			expect.Equal(t, told, c.unit)
		})
	}
}

// Without cgroupsPerQOS, a sandbox's parent is one that all pods share.
func TestACgroupThatPodsShareIsLeftAlone(t *testing.T) {
	for _, parent := range []string{"", "/", "/kubepods", "kubepods.slice"} {
		_, err := Tree{}.Pod(parent)
		expect.Equal(t, err != nil, true)
	}
}

func TestAContainerIsFoundUnderRuncAndCrun(t *testing.T) {
	tree := Tree{Root: t.TempDir()}
	expect.NoError(t, os.WriteFile(filepath.Join(tree.Root, "cgroup.controllers"), nil, 0o600))
	scope := filepath.Join(tree.Root, "kubepods.slice/kubepods-pod1.slice/cri-containerd-id.scope")
	for _, c := range []struct{ dir, cpus string }{{scope, "0-7"}, {scope + "/container", "2-3"}} {
		expect.NoError(t, os.MkdirAll(c.dir, 0o750))
		expect.NoError(t, os.WriteFile(c.dir+"/cpuset.cpus", []byte(c.cpus+"\n"), 0o600))
		expect.NoError(t, os.WriteFile(c.dir+"/cpuset.mems", nil, 0o600))
		cgroup, err := tree.Container("kubepods-pod1.slice:cri-containerd:id")
		cpus, _, cpusetErr := cgroup.Cpuset()
		expect.NoError(t, errors.Join(err, cpusetErr))
		expect.Equal(t, cpus.String(), c.cpus)
	}
}
