package plugin_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/nri/pkg/api"

	"github.com/berth/berth/agent/internal/cgroups"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
)

// unitOf escapes a pod's name as the kubelet does its UID.
func unitOf(pod string) string { return "kubepods-pod" + strings.ReplaceAll(pod, "-", "_") + ".slice" }

func sliceOf(pod string) string { return "/kubepods.slice/" + unitOf(pod) }

func (r *rig) writeCgroup(file, text string) {
	path := filepath.Join(r.dir, "cgroup", file)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		r.t.Error(err)
	}
}

func (r *rig) applyToCgroup(c *api.Container) {
	dir, cpu := c.GetLinux().GetCgroupsPath(), c.GetLinux().GetResources().GetCpu()
	quota := "max"
	if cpu.GetQuota().GetValue() > 0 {
		quota = fmt.Sprint(cpu.GetQuota().GetValue())
	}
	r.writeCgroup(dir+"/cpuset.cpus", cpu.GetCpus())
	r.writeCgroup(dir+"/cpuset.mems", cpu.GetMems())
	r.writeCgroup(dir+"/cpu.max", quota)
}

func (r *rig) setUnitQuota(_ context.Context, unit string, milliCPU int64) (err error) {
	r.change(func() {
		if err = r.systemdError; err == nil {
			r.unitQuotas[unit] = milliCPU
		}
	})
	return err
}

// podQuota returns what the pod's file has, and what systemd has been told, or 0.
func (r *rig) podQuota(name string) string {
	text, err := os.ReadFile(filepath.Join(r.dir, "cgroup", sliceOf(name), "cpu.max"))
	expect.NoError(r.t, err)
	var told int64
	r.change(func() { told = r.unitQuotas[unitOf(name)] })
	return fmt.Sprint(string(text), " ", told)
}

func (r *rig) awaitPodQuota(name, quota string) {
	r.t.Helper()
	r.Changed()
	expect.Eventually(r.t, "the quota "+quota, func() bool { return r.podQuota(name) == quota })
}

var lifted = fmt.Sprint("max ", cgroups.NoQuota)

func TestOnlyAPinnedPodsQuotaIsLiftedBeforeItStarts(t *testing.T) {
	r := newRig(t)
	r.run(testpod.New("fraction", "cpu=1500m memory=1Gi"), "api")
	r.run(testpod.New("pinned", two, "cpu=100m memory=1Gi"), "api")
	expect.Equal(t, r.podQuota("pinned"), lifted)
	expect.Equal(t, r.podQuota("fraction"), "150000 0")
}

func TestAPodsQuotaFollowsItsResizes(t *testing.T) {
	r := newRig(t)
	r.run(testpod.New("a", two), "api")
	expect.NoError(t, r.resize("a", "cpu=3 memory=1Gi"))
	expect.Equal(t, r.podQuota("a"), lifted)
	expect.NoError(t, r.resize("a", "cpu=1500m memory=1Gi"))
	r.awaitPodQuota("a", "150000 1500")
	expect.NoError(t, r.resize("a", two))
	r.awaitPodQuota("a", lifted)
}

func TestADisplacedPodHasItsQuotasAgain(t *testing.T) {
	for _, played := range []runtime{newContainerd, crio} {
		r := newRigOn(t, played)
		r.runAsKubelet("a", wholeNode)
		r.stop()
		r.policies = `{cpuManagerPolicy: static, reservedSystemCPUs: "0-5"}`
		r.start()
		r.await("a", "0-7/0-1/400000")
		r.awaitPodQuota("a", "400000 4000")
	}
}

func TestAQuotaThatCannotBeLiftedIsAFaultAndHoldsUpNoPod(t *testing.T) {
	r := newRig(t, func(r *rig) { r.systemdError = errors.New("access denied") })
	expect.Equal(t, r.run(testpod.New("a", two), "api"), "1-2/0/-1")
	r.awaitFinding("quota fault=true default/a: the agent cannot set its CFS quota: access denied")
	r.change(func() { r.systemdError = nil })
	r.awaitPodQuota("a", lifted)

	r.writeCgroup(sliceOf("a")+"/cpu.max", "200000")
	r.awaitPodQuota("a", lifted)
}
