//go:build vm

package guest

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/expect"
)

const spinTime = 10 * time.Second

// TestQuotas runs under systemd, with the agent's manifest and one class.
func TestQuotas(t *testing.T) {
	c := &cluster{}
	defer savePodLogs()
	inOrder(t, step{"the agent starts", c.deployUnderSystemd},
		step{"a pinned pod is never throttled", keepPinnedPodBusy},
		step{"an exclusive-and-shared pod uses more than its limit", keepMixedPodBusy},
		step{"the quota stays lifted through resizes", resizePinnedPod},
		step{"the quota stays lifted through a reload of systemd", reloadSystemd},
		step{"without partitions, Burstable and BestEffort pods are confined", c.confineUnattendedPods},
		step{"doctor finds a quota that was put back", putQuotaBack},
		step{"a pod that leaves its CPUs has its quota again", resizeToFraction})
}

func startContainerdWithNRI(t *testing.T) {
	t.Helper()
	const settings = "/etc/containerd/config.toml"
	withNRI := strings.Replace(read(settings), "disabled_plugins", "# disabled_plugins", 1) + `
[plugins.'io.containerd.nri.v1.nri']
plugin_registration_timeout = '1m'
plugin_request_timeout = '1m'`
	write(t, settings, withNRI)
	startContainerdUnit(t)
}

func (c *cluster) deployUnderSystemd(t *testing.T) {
	startContainerdWithNRI(t)
	write(t, "/etc/kubernetes/kubelet.yaml", read("/etc/e2e/beside-the-agent.yaml"))
	startNode(t)
	c.applyManifest(t, poolsManifest)
	configurePool(t, "default", "classes: [{name: mixed, cpus: exclusive-and-shared}]")
	c.startAgent(t)
}

func podCgroupOf(t *testing.T, container string) string {
	t.Helper()
	return filepath.Dir(cgroupOf(t, container))
}

// cpuStat returns one figure of a cgroup's cpu.stat.
func cpuStat(t *testing.T, cgroup, key string) int {
	t.Helper()
	_, rest, _ := strings.Cut(read(cgroup+"/cpu.stat"), key+" ")
	value, _, _ := strings.Cut(rest, "\n")
	number, err := strconv.Atoi(value)
	expect.NoError(t, err)
	return number
}

// spin keeps so many threads busy in a container, and returns how many CPUs they have used on average.
func spin(t *testing.T, container string, threads int) float64 {
	t.Helper()
	cgroup := cgroupOf(t, container)
	began := time.Now()
	before := cpuStat(t, cgroup, "usage_usec")
	for range threads {
		spinner := start(t, "sh", "-c", fmt.Sprintf("echo $$ >%s/cgroup.procs; while :; do :; done", cgroup))
		defer spinner.stop(t, syscall.SIGKILL)
	}
	time.Sleep(spinTime)
	used := float64(cpuStat(t, cgroup, "usage_usec")-before) / float64(time.Since(began).Microseconds())
	t.Logf("%s has used %.2f CPUs with %d threads; its pod's cpu.stat: %q",
		container, used, threads, read(filepath.Dir(cgroup)+"/cpu.stat"))
	return used
}

func hasQuotas(t *testing.T, container, wanted string) error {
	t.Helper()
	own, pod := quotas(t, container)
	return want("the quotas of "+container+" and its pod", own+" "+pod, wanted)
}

func expectNotThrottled(t *testing.T, container string, threads int) {
	t.Helper()
	throttled := func() int {
		return cpuStat(t, cgroupOf(t, container), "nr_throttled") + cpuStat(t, podCgroupOf(t, container), "nr_throttled")
	}
	before := throttled()
	spin(t, container, threads)
	expect.NoError(t, errors.Join(want("its throttled periods", throttled()-before, 0), hasQuotas(t, container, "max max")))
}

func keepPinnedPodBusy(t *testing.T) {
	createPod(t, probePod("pinned", small))
	expect.NoError(t, hasQuotas(t, "pinned.c0", "max max"))
	usesSystemd := strings.HasSuffix(podCgroupOf(t, "pinned.c0"), ".slice")
	expect.NoError(t, want("the driver is systemd", usesSystemd, *cgroupDriver == "systemd"))
	expectNotThrottled(t, "pinned.c0", 2)
}

func keepMixedPodBusy(t *testing.T) {
	pod := probePod("mixed", small)
	pod.Annotations = map[string]string{class.Annotation: "mixed"}
	createPod(t, pod)
	expect.NoError(t, want("it has used well over its 2 CPUs", spin(t, "mixed.c0", 4) > 2.5, true))
	deletePod(t, "mixed")
}

func awaitResize(t *testing.T, name, container string) {
	t.Helper()
	resizePod(t, name, container)
	wanted := probePod(name, container).Spec.Containers[0].Resources.Requests
	eventually(t, func() error {
		pod, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/"+name)
		expect.NoError(t, err)
		requests := pod.Status.ContainerStatuses[0].Resources.Requests
		return want(name+" is resized", equality.Semantic.DeepEqual(requests, wanted), true)
	})
}

func resizePinnedPod(t *testing.T) {
	for _, cpus := range []int{4, 3} {
		awaitResize(t, "pinned", fmt.Sprintf("cpu=%d memory=%dMi", cpus, 32*cpus))
		expect.NoError(t, hasQuotas(t, "pinned.c0", "max max"))
		eventually(t, func() error { return want("its CPUs", now(t, "pinned.c0").cpus.Size(), cpus) })
	}
	expectNotThrottled(t, "pinned.c0", 3)
}

// reloadSystemd stops the agent meanwhile, which would otherwise mend what the reload has undone.
func reloadSystemd(t *testing.T) {
	signalAgent(t, syscall.SIGSTOP)
	defer signalAgent(t, syscall.SIGCONT)
	mustRun(t, "systemctl", "daemon-reload")
	expectNotThrottled(t, "pinned.c0", 3)
}

func (c *cluster) confineUnattendedPods(t *testing.T) {
	c.startPodsWithoutAgent(t, "pinned.c0", "burstable cpu=100m", "")
	expectFinding(t, "warning: the node: isolation does not hold", "Linux 6.11")
}

func putQuotaBack(t *testing.T) {
	expect.NoError(t, want("doctor finds a fault", shows(doctor(t), "fault: ") == nil, false))
	// The agent may lift the quota before doctor has looked.
	eventually(t, func() error {
		write(t, podCgroupOf(t, "pinned.c0")+"/cpu.max", "300000")
		const fault = "fault: default/pinned/c0: it has CPUs of its own, and its pod a CFS quota of 300000"
		return shows(doctor(t, "--patience", "0s"), fault)
	})
	eventually(t, func() error { return hasQuotas(t, "pinned.c0", "max max") })
}

func resizeToFraction(t *testing.T) {
	awaitResize(t, "pinned", "cpu=1500m memory=96Mi")
	eventually(t, func() error { return want("its CPUs", now(t, "pinned.c0").cpus.String(), allCPUs.String()) })
	eventually(t, func() error { return hasQuotas(t, "pinned.c0", "150000 150000") })
}
