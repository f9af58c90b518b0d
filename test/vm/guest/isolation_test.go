//go:build vm

package guest

// The numbers in the comments are those of the checks in OpenShift's cluster-node-tuning-operator that a step restates.

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/expect"
)

const quietClasses = `classes:
- {name: quiet, isolation: unbalanced, interrupts: away, wakeLatency: 0s}
- {name: poll, isolation: partition, threads: one-per-core, wakeLatency: 20us}`

var (
	isolatingHost = flag.String("host", "agent", "agent or berth-kubelet, for TestIsolation")
	churnPods     = flag.Int("churn", 0, "how many pods come and go in TestIsolation")
)

// A quietNode has either host. The first pinned pod gets quietCPUs.
type quietNode struct {
	cluster
	kubelet daemon
	first   kernelSettings
}

// fraction is a Guaranteed container in the shared pool.
const fraction = "cpu=500m memory=64Mi"

var quietCPUs = cpuset.New(2, 3)

func hasAgent() bool { return *isolatingHost == "agent" }

func TestIsolation(t *testing.T) {
	n := &quietNode{}
	defer savePodLogs()
	inOrder(t, step{"the host starts", n.start},
		step{"a pod without a class", n.runPlainPod},
		step{"a quiet pod waits for CPUs that another cgroup has claimed", n.holdUpQuietPod},
		step{"a quiet pod is alone from its first instruction", n.runQuietPod},
		step{"a resize, a restart and an offline CPU", n.followChanges},
		step{"one thread of each core", n.runPoller},
		step{"an init container, and two containers at once", n.runSeveralContainers},
		step{"restarts of systemd, the kubelet and containerd", n.restartDaemons},
		step{"pods come and go, and the host is killed", n.churn},
		step{"every file has its first value", n.endPods},
		step{"irqbalance, and a driver's new interrupt", n.runIrqbalance},
		step{"the kernel has logged no warning", checkKernelLog})
}

func checkKernelLog(t *testing.T) {
	log, err := run(t.Context(), "dmesg")
	expect.NoError(t, err)
	if _, warning, hasWarned := strings.Cut(string(log), "WARNING: CPU"); hasWarned {
		t.Fatal(warning)
	}
}

func (n *quietNode) startKubelet(t *testing.T) {
	t.Helper()
	if hasAgent() {
		n.kubelet = startKubelet(t, stock, append([]string{"--kubeconfig", kubeconfig}, kubeletAuthorization...)...)
	} else {
		n.kubelet = startKubelet(t, berthed, "--kubeconfig", kubeconfig, "--cpu-manager-policy=static", "--berth-config", classFile)
	}
}

func (n *quietNode) start(t *testing.T) {
	startContainerdWithNRI(t)
	write(t, "/etc/kubernetes/kubelet.yaml", read("/etc/e2e/beside-the-agent.yaml"))
	write(t, classFile, quietClasses)
	startEtcd(t)
	startAPIServer(t)
	n.startKubelet(t)
	awaitNode(t)
	if hasAgent() {
		loadAgentImage(t)
		n.applyManifest(t, "/etc/quiet.yaml")
		configurePool(t, "default", quietClasses)
		n.startAgent(t)
	}
	createPod(t, probePod("neighbour", "burstable cpu=100m"))
	atStart(t, "neighbour.c0")
	irq, _ := diskInterrupt(t)
	write(t, "/proc/irq/"+irq+"/smp_affinity_list", "2")
	n.first = readKernelSettings()
}

func createInClass(t *testing.T, className, name string, containers ...string) {
	t.Helper()
	pod := probePod(name, containers...)
	pod.Annotations = map[string]string{class.Annotation: className}
	createPod(t, pod)
}

func deleteAndWait(t *testing.T, name string) {
	t.Helper()
	deletePod(t, name)
	awaitGone(t, apiServer+podsPath+"/"+name)
}

// isAlone checks a container's CPUs from inside (72080), its exclusive file (73382), and that the host cannot have them.
func isAlone(t *testing.T, container string) error {
	t.Helper()
	cpus := now(t, container).cpus
	return errors.Join(
		want(container+"'s exclusive CPUs", read(cgroupOf(t, container)+"/cpuset.cpus.exclusive.effective"), cpus.String()),
		want("those that the host can use", hostCanUse(t, cpus).String(), ""))
}

// isQuiet also checks load balancing (32646), the workqueues (27081), the interrupts (36364) and the quotas (72079).
func isQuiet(t *testing.T, container string) error {
	t.Helper()
	cpus := now(t, container).cpus
	workqueuesOff := read("/sys/fs/cgroup/cpuset.cpus.isolated")
	return errors.Join(isAlone(t, container),
		want("those with load balancing", balancedCPUs().Intersection(cpus).String(), ""),
		want("they have no unbound workqueues", cpus.IsSubsetOf(parseCPUs(t, workqueuesOff)), true),
		want("the interrupts that may use them", fmt.Sprint(movableInterruptsOn(t, cpus)), "[]"),
		want("those that the disk interrupts", interruptedByDisk(t).Intersection(cpus).String(), ""),
		want("the first one's wake latency", wakeLatencyOf(cpus.List()[0]), "n/a"),
		hasQuotas(t, container, "max max"))
}

func wakeLatencyOf(cpu int) string {
	return read(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/power/pm_qos_resume_latency_us", cpu))
}

// runPlainPod is also the control: it shows that the checks can fail.
func (n *quietNode) runPlainPod(t *testing.T) {
	createPod(t, probePod("plain", small))
	first := atStart(t, "plain.c0")
	expect.NoError(t, errors.Join(
		want("its CPUs", first.cpus.String(), quietCPUs.String()),
		want("those with load balancing", balancedCPUs().Intersection(quietCPUs).String(), quietCPUs.String()),
		want("the CPUs that the disk interrupts", interruptedByDisk(t).String(), "2")))
	expectFinding(t, "pinned: default/plain/c0, on CPUs 2-3", "the devices' interrupts. To stop that: a class with interrupts: away")
	if hasAgent() {
		expect.NoError(t, errors.Join(want("its partition", first.partition, "root"), isAlone(t, "plain.c0")))
		n.startPodsWithoutAgent(t, "plain.c0", fraction, "burstable cpu=100m")
	} else {
		expect.NoError(t, want("those that the host can use", hostCanUse(t, quietCPUs).String(), quietCPUs.String()))
		n.first.await(t)
	}
	deleteAndWait(t, "plain")
}

// startPodsWithoutAgent kills the agent, and starts it again afterwards.
func (c *cluster) startPodsWithoutAgent(t *testing.T, pinned string, containers ...string) {
	t.Helper()
	cpus := now(t, pinned).cpus
	signalAgent(t, syscall.SIGKILL)
	c.deleteAgent(t)
	mustRun(t, "systemctl", "daemon-reload")
	for i, container := range containers {
		name := fmt.Sprint("unattended-", i)
		createPod(t, probePod(name, container))
		expect.NoError(t, want("the CPUs of "+container, atStart(t, name+".c0").cpus.String(), allCPUs.Difference(cpus).String()))
		deletePod(t, name)
	}
	c.startAgent(t)
}

// isHeldUp waits for a second try under the agent, which must not take that for a container that has run.
func isHeldUp(c v1.ContainerStatus) bool {
	if hasAgent() {
		return c.RestartCount > 0
	}
	return c.State.Waiting != nil && c.State.Waiting.Reason == "PreStartHookError"
}

// holdUpQuietPod makes a pod that gets the same CPUs as the last (75327).
func (n *quietNode) holdUpQuietPod(t *testing.T) {
	const rival = "/sys/fs/cgroup/rival"
	n.first.await(t)
	expect.NoError(t, os.Mkdir(rival, 0o755))
	write(t, rival+"/cpuset.cpus.exclusive", quietCPUs.String())
	createInClass(t, "quiet", "quiet", small, fraction)
	eventually(t, func() error {
		pod, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/quiet")
		return errors.Join(err, want("it is held up", slices.ContainsFunc(pod.Status.ContainerStatuses, isHeldUp), true))
	})
	expect.NoError(t, want("its starts", read(probeDir+"/quiet.c0.starts"), ""))
	expect.NoError(t, os.Remove(rival))
}

func (n *quietNode) runQuietPod(t *testing.T) {
	first := atStart(t, "quiet.c0")
	expect.NoError(t, errors.Join(
		want("its CPUs", first.cpus.String(), quietCPUs.String()),
		want("its partition", first.partition, "isolated"),
		want("the default affinity", first.defaultAffinity, "fff3"),
		isQuiet(t, "quiet.c0")))
	if !hasAgent() { // the refused instances are gone
		pod, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/quiet")
		expect.NoError(t, err)
		expect.Equal(t, pod.Status.ContainerStatuses[0].RestartCount, 0)
	}
	expectFinding(t, "warning: default/quiet: interrupts does not hold: these interrupts cannot be moved", "-req.", "isolcpus=managed_irq")
	t.Logf("\n%s", doctor(t))
}

func (n *quietNode) followChanges(t *testing.T) {
	awaitSize := func(cpus int) {
		t.Helper()
		eventually(t, func() error {
			return errors.Join(want("its CPUs", now(t, "quiet.c0").cpus.Size(), cpus), isQuiet(t, "quiet.c0"))
		})
	}
	for _, cpus := range []int{4, 2} {
		awaitResize(t, "quiet", fmt.Sprintf("cpu=%d memory=64Mi", cpus))
		awaitSize(cpus)
		awaitNeighbour(t, "quiet.c0")
	}
	expect.NoError(t, want("its partition after a restart", restart(t, "quiet.c0").partition, "isolated"))
	awaitSize(2)

	lost := now(t, "quiet.c0").cpus.List()[1]
	setOnline(t, lost, false)
	awaitSize(2)
	setOnline(t, lost, true)
	awaitNeighbour(t, "quiet.c0")
}

func (n *quietNode) runPoller(t *testing.T) {
	createInClass(t, "poll", "poller", "cpu=4 memory=64Mi")
	cpus := atStart(t, "poller.c0").cpus.List()
	expect.NoError(t, want("its CPUs", len(cpus) == 2 && cpus[0]%2 == 0 && cpus[1]%2 == 0, true))
	siblings := cpuset.New(cpus[0]+1, cpus[1]+1)
	expect.NoError(t, errors.Join(isAlone(t, "poller.c0"),
		want("the other threads that the host can use", hostCanUse(t, siblings).String(), ""),
		want("their wake latency", wakeLatencyOf(cpus[0]+1), "20")))
	deleteAndWait(t, "poller")
}

func (n *quietNode) runSeveralContainers(t *testing.T) {
	createInClass(t, "quiet", "several", "init cpu=6 memory=64Mi", small, small, fraction)
	for _, container := range []string{"several.c0", "several.c1", "several.c2"} {
		expect.NoError(t, want(container+"'s partition", atStart(t, container).partition, "isolated"))
	}
	sidecar := atStart(t, "several.c3").cpus
	partitioned := now(t, "quiet.c0").cpus.Union(now(t, "several.c1").cpus, now(t, "several.c2").cpus)
	expect.NoError(t, errors.Join(isQuiet(t, "several.c1"), isQuiet(t, "several.c2"),
		want("the shared container's pinned CPUs", sidecar.Intersection(partitioned).String(), ""),
		want("the isolated CPUs", read("/sys/fs/cgroup/cpuset.cpus.isolated"), partitioned.String())))
	deleteAndWait(t, "several")
}

// restartDaemons looks while the kubelet is down, and so berth-kubelet cannot have mended anything.
func (n *quietNode) restartDaemons(t *testing.T) {
	pinned := takeCensus(t, "quiet.c0")
	n.kubelet.stop(t, syscall.SIGTERM)
	if hasAgent() {
		signalAgent(t, syscall.SIGSTOP)
	}
	mustRun(t, "systemctl", "daemon-reload")
	mustRun(t, "systemctl", "restart", "containerd")
	expect.NoError(t, isQuiet(t, "quiet.c0"))
	if hasAgent() {
		signalAgent(t, syscall.SIGCONT)
		eventually(t, func() error { return agentHealth(t) })
	}
	n.startKubelet(t)
	createPod(t, probePod("later", "burstable cpu=100m"))
	atStart(t, "later.c0")
	expect.NoError(t, errors.Join(isQuiet(t, "quiet.c0"), want("its pid", now(t, "quiet.c0").pid, pinned["quiet.c0"].pid)))
	deletePod(t, "later")
}

// killHost returns once there is a new one. A new pod of the agent's spares the kubelet's back-off.
func (n *quietNode) killHost(t *testing.T) {
	t.Helper()
	if hasAgent() {
		signalAgent(t, syscall.SIGKILL)
		n.deleteAgent(t)
		n.startAgent(t)
	} else {
		n.kubelet.stop(t, syscall.SIGKILL)
		n.startKubelet(t)
	}
}

// churn has two pods at a time, and kills the host at a varying moment of their starts.
func (n *quietNode) churn(t *testing.T) {
	for i := 0; i < *churnPods; i += 2 {
		setDeadline("a pair of pods", stepBudget)
		names := []string{fmt.Sprint("churn-", i), fmt.Sprint("churn-", i+1)}
		createInClass(t, "quiet", names[0], small)
		createInClass(t, "poll", names[1], small)
		if i%10 == 8 {
			time.Sleep(time.Duration(i/10%20) * 150 * time.Millisecond)
			n.killHost(t)
		}
		for _, name := range names {
			eventually(t, func() error { return isAlone(t, name+".c0") })
			deletePod(t, name)
		}
		// The kubelet counts a pod until it is gone. The last pair may still be ending when the next starts.
		awaitGone(t, fmt.Sprint(apiServer, podsPath, "/churn-", i-2))
		awaitGone(t, fmt.Sprint(apiServer, podsPath, "/churn-", i-1))
	}
}

// endPods also shows that the interrupts come back (36150).
func (n *quietNode) endPods(t *testing.T) {
	deleteAndWait(t, "quiet")
	eventually(t, func() error {
		pods, err := get[v1.PodList](t.Context(), apiServer+podsPath)
		return errors.Join(err, want("the pods", len(pods.Items), 1))
	})
	n.first.await(t)
	expect.NoError(t, want("the CPUs that the disk interrupts", interruptedByDisk(t).String(), "2"))
}

// runIrqbalance leaves it only the CPUs that the pod will get, and two others. Its own moves come last, since they stay.
func (n *quietNode) runIrqbalance(t *testing.T) {
	write(t, "/etc/default/irqbalance", "IRQBALANCE_BANNED_CPULIST=4-15\nIRQBALANCE_ARGS=--interval=2\n")
	mustRun(t, "systemctl", "start", "irqbalance")
	createInClass(t, "quiet", "balanced", small)
	expect.NoError(t, want("its CPUs", atStart(t, "balanced.c0").cpus.String(), quietCPUs.String()))
	for range 2 {
		awaitBans(t, "0000fffc")
		for range 5 {
			time.Sleep(2 * time.Second)
			expect.NoError(t, isQuiet(t, "balanced.c0"))
		}
		mustRun(t, "systemctl", "restart", "irqbalance")
	}

	awaitBans(t, "0000fffc")
	device := virtioDeviceOf(t, loadDisk)
	write(t, "/sys/bus/virtio/drivers/virtio_blk/unbind", device)
	write(t, "/sys/bus/virtio/drivers/virtio_blk/bind", device)
	expect.NoError(t, want("the pod's CPUs that a new interrupt uses", interruptedByDisk(t).Intersection(quietCPUs).String(), ""))

	deleteAndWait(t, "balanced")
	awaitBans(t, "0000fff0")
}

func awaitBans(t *testing.T, mask string) {
	t.Helper()
	eventually(t, func() error {
		sockets, _ := filepath.Glob("/run/irqbalance/*.sock") // the pattern is valid
		if len(sockets) != 1 {
			return fmt.Errorf("irqbalance has the sockets %q", sockets)
		}
		conn, err := new(net.Dialer).DialContext(t.Context(), "unix", sockets[0])
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = io.WriteString(conn, "setup")
		reply, readErr := io.ReadAll(conn)
		return errors.Join(err, readErr, shows(reply, mask))
	})
}
