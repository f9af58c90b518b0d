//go:build vm

package guest

// These look at the kernel itself, and at nothing that Berth says.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/testing/expect"
)

const (
	// loadDisk has one interrupt for all its queues, which the kernel does not manage.
	loadDisk   = "vdb"
	hostCgroup = "/sys/fs/cgroup/host"
)

// hostCanUse has a process in a cgroup without limits ask for each CPU.
func hostCanUse(t *testing.T, cpus cpuset.CPUSet) cpuset.CPUSet {
	t.Helper()
	expect.NoError(t, os.MkdirAll(hostCgroup, 0o755))
	var usable []int
	for _, cpu := range cpus.List() {
		if _, err := run(t.Context(), "sh", "-c", fmt.Sprintf("echo $$ >%s/cgroup.procs && taskset -c %d true", hostCgroup, cpu)); err == nil {
			usable = append(usable, cpu)
		}
	}
	return cpuset.New(usable...)
}

// balancedCPUs are those that /proc/schedstat shows in a scheduling domain.
func balancedCPUs() cpuset.CPUSet {
	var cpus []int
	for _, found := range regexp.MustCompile(`(?m)^cpu(\d+) .*\ndomain`).FindAllStringSubmatch(read("/proc/schedstat"), -1) {
		cpu, _ := strconv.Atoi(found[1])
		cpus = append(cpus, cpu)
	}
	return cpuset.New(cpus...)
}

func virtioDeviceOf(t *testing.T, disk string) string {
	t.Helper()
	device, err := filepath.EvalSymlinks("/sys/block/" + disk + "/device")
	expect.NoError(t, err)
	return filepath.Base(device)
}

// diskInterrupt returns loadDisk's number, and how often it has fired on each CPU.
func diskInterrupt(t *testing.T) (irq string, counts []string) {
	t.Helper()
	name := virtioDeviceOf(t, loadDisk) + "-virtqueues"
	for line := range strings.Lines(read("/proc/interrupts")) {
		if fields := strings.Fields(line); fields[len(fields)-1] == name {
			return strings.TrimSuffix(fields[0], ":"), fields[1 : 1+allCPUs.Size()]
		}
	}
	t.Fatalf("there is no %s in:\n%s", name, read("/proc/interrupts"))
	return "", nil
}

// interruptedByDisk returns the CPUs that serve reads. The first read is not counted, since an interrupt moves when it next fires.
func interruptedByDisk(t *testing.T) cpuset.CPUSet {
	t.Helper()
	load := func(reads int) {
		mustRun(t, "dd", "if=/dev/"+loadDisk, "of=/dev/null", "bs=4k", "iflag=direct", fmt.Sprint("count=", reads))
	}
	load(2)
	_, before := diskInterrupt(t)
	load(50)
	_, after := diskInterrupt(t)
	var cpus []int
	for cpu := range after {
		if after[cpu] != before[cpu] {
			cpus = append(cpus, cpu)
		}
	}
	expect.NoError(t, want("the reads have caused interrupts", len(cpus) > 0, true))
	return cpuset.New(cpus...)
}

// movableInterruptsOn names the writable affinities that include any of the CPUs.
func movableInterruptsOn(t *testing.T, cpus cpuset.CPUSet) (files []string) {
	t.Helper()
	all, _ := filepath.Glob("/proc/irq/*/smp_affinity_list") // the pattern is valid
	for _, file := range all {
		info, err := os.Stat(file)
		if err == nil && info.Mode()&0o200 != 0 && !parseCPUs(t, read(file)).Intersection(cpus).IsEmpty() {
			files = append(files, file)
		}
	}
	return files
}

// kernelSettings has all the files that Berth may change, except for the pods' own.
type kernelSettings map[string]string

func readKernelSettings() kernelSettings {
	settings := kernelSettings{}
	for _, pattern := range []string{
		"/proc/irq/default_smp_affinity", "/proc/irq/*/smp_affinity_list", "/sys/devices/system/cpu/cpu*/power/pm_qos_resume_latency_us",
		"/sys/fs/cgroup/cpuset.cpus.isolated", "/sys/fs/cgroup/cpuset.cpus.effective", "/sys/fs/cgroup/kubepods*/cpuset.cpus.exclusive",
		"/sys/fs/cgroup/kubepods*/*b[ue]*t*/cpuset.cpus.effective", "/sys/fs/cgroup/berth*/cgroup.type",
	} {
		files, _ := filepath.Glob(pattern) // it is valid
		for _, file := range files {
			settings[file] = read(file)
		}
	}
	return settings
}

func (first kernelSettings) await(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		now := readKernelSettings()
		failures := []error{want("the number of files", len(now), len(first))}
		for file, value := range first {
			failures = append(failures, want(file, now[file], value))
		}
		return errors.Join(failures...)
	})
}
