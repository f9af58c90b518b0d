//go:build vm

package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
)

const (
	probeDir   = "/var/probe"
	staticPods = "/etc/kubernetes/pods"
	device     = "example.com/zero"
)

var (
	nodeCPUs = []cpuset.CPUSet{cpuset.New(0, 1, 2, 3, 4, 5, 6, 7), cpuset.New(8, 9, 10, 11, 12, 13, 14, 15)}
	allCPUs  = nodeCPUs[0].Union(nodeCPUs[1])
	reserved = cpuset.New(0, 1)
)

// probePod is testpod.New with containers that run probe.sh. Each goes by pod.container, such as a.c0.
func probePod(name string, containers ...string) *v1.Pod {
	pod := testpod.New(name, containers...)
	pod.APIVersion, pod.Kind, pod.UID = "v1", "Pod", ""
	spec := &pod.Spec
	spec.HostNetwork, spec.HostPID, spec.NodeName = true, true, "node"
	spec.Volumes = []v1.Volume{{Name: "probe", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: probeDir}}}}
	for i, list := range [][]v1.Container{spec.InitContainers, spec.Containers} {
		for k := range list {
			c := &list[k]
			c.Image, c.ImagePullPolicy, c.Command = image, v1.PullNever, []string{"sh", "/probe.sh"}
			c.Env, c.VolumeMounts = []v1.EnvVar{{Name: "NAME", Value: name + "." + c.Name}}, []v1.VolumeMount{{Name: "probe", MountPath: "/probe"}}
			if i == 0 && c.RestartPolicy == nil {
				c.Args = []string{"init"}
			}
		}
	}
	return pod
}

func addStatic(t *testing.T, pod *v1.Pod) {
	t.Helper()
	text, err := json.Marshal(pod)
	expect.NoError(t, err)
	write(t, "/tmp/pod.json", string(text))
	expect.NoError(t, os.Rename("/tmp/pod.json", filepath.Join(staticPods, pod.Name+".json")))
}

func removeStatic(t *testing.T, name string) {
	t.Helper()
	expect.NoError(t, os.Remove(filepath.Join(staticPods, name+".json")))
}

// A view is what a container saw from inside.
type view struct {
	cpus, mems cpuset.CPUSet
	// own is what its environment says are its exclusive CPUs.
	own    string
	pid    int
	device bool
	// pci are the folders of its PCI devices.
	pci []string
	// partition and defaultAffinity are the kernel's files for its cgroup, and for new interrupts.
	partition, defaultAffinity string
}

func (v view) String() string { return fmt.Sprintf("CPUs %v, nodes %v, pid %d", v.cpus, v.mems, v.pid) }

func readView(file string) (v view, err error) {
	text, err := os.ReadFile(filepath.Join(probeDir, file))
	for line := range strings.Lines(string(text)) {
		switch key, value, _ := strings.Cut(line, ":"); key {
		case "Cpus_allowed_list":
			v.cpus, err = cpuset.Parse(strings.TrimSpace(value))
		case "Mems_allowed_list":
			v.mems, err = cpuset.Parse(strings.TrimSpace(value))
		case "Pid":
			v.pid, err = strconv.Atoi(strings.TrimSpace(value))
		case "Own":
			v.own = strings.TrimSpace(value)
		case "Partition":
			v.partition = strings.TrimSpace(value)
		case "Interrupts":
			v.defaultAffinity = strings.TrimSpace(value)
		case "Device":
			v.device = true
		case "PCI":
			v.pci = append(v.pci, strings.TrimSpace(value))
		}
	}
	return v, err
}

// atStart waits for a container, and returns what it saw first.
func atStart(t *testing.T, container string) (v view) {
	t.Helper()
	eventually(t, func() (err error) { v, err = readView(container + ".first"); return err })
	return v
}

// now asks a container where it is.
func now(t *testing.T, container string) (v view) {
	t.Helper()
	_ = os.Remove(filepath.Join(probeDir, container+".now")) // if it was asked before
	expect.NoError(t, syscall.Kill(atStart(t, container).pid, syscall.SIGUSR1))
	eventually(t, func() (err error) { v, err = readView(container + ".now"); return err })
	return v
}

// restart has a container exit, and returns what its successor sees first.
func restart(t *testing.T, container string) (next view) {
	t.Helper()
	pid := atStart(t, container).pid
	expect.NoError(t, syscall.Kill(pid, syscall.SIGUSR2))
	eventually(t, func() error {
		next = atStart(t, container)
		return want(container+" has restarted", next.pid != pid, true)
	})
	return next
}

// writesHugePages has a container map huge pages, and write to them.
func writesHugePages(t *testing.T, container string) {
	t.Helper()
	result := filepath.Join(probeDir, container+".hugepages")
	_ = os.Remove(result) // if it was asked before
	expect.NoError(t, syscall.Kill(atStart(t, container).pid, syscall.SIGHUP))
	eventually(t, func() error { return want("it has answered", read(result) != "", true) })
	expect.NoError(t, want("the exit status of "+container+"'s write to huge pages", read(result), "0"))
}

// pinned checks that a container has that many CPUs, with its memory, on one node.
func (v view) pinned(count int) error {
	if v.cpus.Size() != count || v.mems.Size() != 1 || !v.cpus.IsSubsetOf(nodeCPUs[v.mems.List()[0]].Difference(reserved)) {
		return fmt.Errorf("got %v, want %d CPUs that are not reserved, and the memory of their one node", v, count)
	}
	return nil
}

// startedAlone checks that the neighbour was off a container's CPUs when that started.
func startedAlone(t *testing.T, container string) {
	t.Helper()
	own := atStart(t, container)
	if neighbour, err := readView(container + ".neighbour"); err != nil || neighbour.cpus.IsEmpty() || !neighbour.cpus.Intersection(own.cpus).IsEmpty() {
		t.Fatalf("%s started on %v, with its neighbour on %v (%v)", container, own.cpus, neighbour.cpus, err)
	}
}

// awaitNeighbour waits until the neighbour has all online CPUs but those of the containers.
func awaitNeighbour(t *testing.T, beside ...string) {
	t.Helper()
	eventually(t, func() error {
		pool, err := cpuset.Parse(read("/sys/devices/system/cpu/online"))
		for _, container := range beside {
			pool = pool.Difference(now(t, container).cpus)
		}
		return errors.Join(err, want("the neighbour's CPUs", now(t, "neighbour.c0").cpus.String(), pool.String()))
	})
}

func cgroupOf(t *testing.T, container string) string {
	t.Helper()
	return cgroupOfProcess(atStart(t, container).pid)
}

func cgroupOfProcess(pid int) string {
	return "/sys/fs/cgroup" + strings.TrimPrefix(read(fmt.Sprintf("/proc/%d/cgroup", pid)), "0::")
}

// quotas returns the cpu.max quota of a container's cgroup, and of its pod's.
func quotas(t *testing.T, container string) (own, pod string) {
	t.Helper()
	cgroup := cgroupOf(t, container)
	own, _, _ = strings.Cut(read(cgroup+"/cpu.max"), " ")
	pod, _, _ = strings.Cut(read(filepath.Dir(cgroup)+"/cpu.max"), " ")
	return own, pod
}

// A census is where some containers are.
type census map[string]view

func takeCensus(t *testing.T, containers ...string) census {
	t.Helper()
	c := census{}
	for _, container := range containers {
		c[container] = now(t, container)
	}
	return c
}

func (c census) names() []string { return sets.List(sets.KeySet(c)) }

// verify checks that each container has started once, is where it was, and shares no CPU.
func (c census) verify(t *testing.T) {
	t.Helper()
	var taken cpuset.CPUSet
	for container, was := range c {
		expect.NoError(t, errors.Join(
			want(container+"'s starts", read(filepath.Join(probeDir, container+".starts")), strconv.Itoa(was.pid)),
			want(container, now(t, container).String(), was.String()),
			want(container+"'s CPUs that are another's", was.cpus.Intersection(taken).String(), ""),
		))
		taken = taken.Union(was.cpus)
	}
}
