//go:build vm

package guest

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/planner"
)

// ownPolicies are stricter than the agent's defaults, and pin memory too.
const ownPolicies = `
cpuManagerPolicy: static
reservedSystemCPUs: "0,1"
memoryManagerPolicy: Static
reservedMemory: [{numaNode: 0, limits: {memory: 500Mi}}]
topologyManagerPolicy: single-numa-node`

func TestAgent(t *testing.T) {
	installPrograms(t)
	c := &cluster{containerd: startContainerd(t), pinned: census{}}
	loadProbeImage(t)
	defer savePodLogs()
	inOrder(t, step{"the runc example", runExample},
		step{"the agent starts under its RBAC", c.deploy},
		step{"it follows a hint, and publishes", c.followHint},
		step{"pods are pinned, and the neighbour moved", c.pin},
		step{"a refused pod starts once there is room", c.refuse},
		step{"a CPU goes offline, and comes back", c.hotplug},
		step{"the agent is killed", c.killAgent},
		step{"containerd is killed", c.killContainerd},
		step{"its state folder is deleted", c.deleteState},
		step{"a pod outgrows its NUMA node", c.outgrow},
		step{"the agent is replaced during a long graceful stop", c.replaceDuringStop},
		step{"SIGTERM", c.terminate})
}

func runExample(t *testing.T) {
	_, err := run(
		t.Context(),
		"sh",
		"-c",
		"mkdir -p /tmp/rootfs/bin && cd /tmp/rootfs/bin && cp /bin/busybox . && ln -s busybox sleep && ln -s busybox grep",
	)
	expect.NoError(t, err)
	out, err := run(t.Context(), "containers", "/tmp/rootfs")
	expect.NoError(
		t,
		errors.Join(
			err,
			want(
				"the output",
				strings.NewReplacer("Cpus_allowed_list: ", "", "Mems_allowed_list: ", "").Replace(string(out)),
				"shared 0-15 0\nfirst 2-3 0\nsecond 8-9 1\nshared 0-1,4-7,10-15 0\n",
			),
		),
	)
}

// deploy gives the agent policies of its own, and has it publish and follow hints.
func (c *cluster) deploy(t *testing.T) {
	startNode(t, "--topology-manager-policy", "single-numa-node")
	c.applyManifest(t, schedulerManifest)
	configurePool(t, "default", "followHints: true\npolicies:"+strings.ReplaceAll(ownPolicies, "\n", "\n  "))
	createPod(t, probePod("neighbour", "burstable cpu=100m"))
	c.startAgent(t)
	atStart(t, "neighbour.c0")
}

func (c *cluster) expectPinned(t *testing.T, container string, count int) {
	t.Helper()
	c.pinned[container] = atStart(t, container)
	own, _ := quotas(t, container)
	expect.NoError(t, errors.Join(c.pinned[container].pinned(count), want("its quota", own, "max")))
	startedAlone(t, container)
}

// expectPutRight is for a container that may have started anywhere.
func (c *cluster) expectPutRight(t *testing.T, container string, count int) {
	t.Helper()
	eventually(t, func() error {
		c.pinned[container] = now(t, container)
		own, _ := quotas(t, container)
		return errors.Join(c.pinned[container].pinned(count), want("its quota", own, "max"))
	})
	c.verify(t)
}

func (c *cluster) verify(t *testing.T) {
	t.Helper()
	awaitNeighbour(t, c.pinned.names()...)
	c.pinned.verify(t)
}

func (c *cluster) followHint(t *testing.T) {
	pod := probePod("hinted", small)
	pod.Spec.NodeName = ""
	createPod(t, pod)
	created, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/hinted")
	expect.NoError(t, err)
	hint := fmt.Sprintf(`{"uid":%q,"places":[{"container":"c0","nodes":"1","cpus":"12-13","mems":"1"}]}`, created.UID)
	binding := v1.Binding{Target: v1.ObjectReference{Kind: "Node", Name: "node"}}
	binding.Name = pod.Name
	binding.Annotations = map[string]string{planner.HintAnnotation: hint}
	send(t, http.MethodPost, podsPath+"/hinted/binding", binding)
	expect.NoError(t, want("its CPUs", atStart(t, "hinted.c0").cpus.String(), "12-13"))
	awaitPublished(t, "single-numa-node", 6, 6)
	deletePod(t, "hinted")
	awaitPublished(t, "single-numa-node", 6, 8)
}

func (c *cluster) pin(t *testing.T) {
	createPod(t, probePod("pair", small, small))
	c.expectPinned(t, "pair.c0", 2)
	c.expectPinned(t, "pair.c1", 2)
	createPod(t, probePod("large", "cpu=6 memory=64Mi"))
	c.expectPinned(t, "large.c0", 6)
	c.verify(t)
	agreeWithCgroups(t, c.pinned, "unix:///run/berth/berth.sock")
	text, err := call(t.Context(), http.MethodGet, "http://127.0.0.1:9476/metrics", nil)
	expect.NoError(
		t,
		errors.Join(
			err,
			want(
				"the metrics count 10 exclusive CPUs",
				strings.Contains(string(text), "exclusive_cpu_allocation_count 10\n"), true,
			),
		),
	)
}

func (c *cluster) refuse(t *testing.T) {
	createPod(t, probePod("patient", "cpu=3 memory=64Mi"))
	awaitRefusals(t, "patient", 1)
	awaitEvent(t, "patient", "BerthRefused", "cannot be aligned")
	deletePod(t, "large")
	delete(c.pinned, "large.c0")
	c.expectPinned(t, "patient.c0", 3)
	c.verify(t)
}

// hotplug takes away a pinned container's CPU.
func (c *cluster) hotplug(t *testing.T) {
	online := fmt.Sprintf("/sys/devices/system/cpu/cpu%d/online", c.pinned["pair.c1"].cpus.List()[0])
	write(t, online, "0")
	c.expectPutRight(t, "pair.c1", 2)
	write(t, online, "1")
	c.verify(t)
}

func (c *cluster) killAgent(t *testing.T) {
	signalAgent(t, syscall.SIGKILL)
	c.deleteAgent(t)
	addStatic(t, probePod("meanwhile", small))
	expect.NoError(t, want("where it starts", atStart(t, "meanwhile.c0").cpus.String(), allCPUs.String()))
	c.pinned.verify(t)
	c.startAgent(t)
	c.expectPutRight(t, "meanwhile.c0", 2)
}

func (c *cluster) killContainerd(t *testing.T) {
	c.containerd.stop(t, syscall.SIGKILL)
	createPod(t, probePod("later", "cpu=1 memory=64Mi"))
	eventually(t, func() error { return want("the agent is unhealthy", agentHealth(t) != nil, true) })
	c.pinned.verify(t)
	c.containerd = startContainerd(t)
	c.expectPutRight(t, "later.c0", 1)

	// The sandboxes from before the restart end without an event.
	deletePod(t, "pair")
	removeStatic(t, "meanwhile")
	c.pinned = census{"patient.c0": c.pinned["patient.c0"], "later.c0": c.pinned["later.c0"]}
	c.verify(t)
	expect.NoError(
		t,
		want(
			"the ledger",
			fmt.Sprint(slices.Sorted(slices.Values(readLedger(t, agentState)))), "[berth-agent-2 later neighbour patient]",
		),
	)
}

func (c *cluster) deleteState(t *testing.T) {
	expect.NoError(t, os.RemoveAll(agentState))
	eventually(t, func() error {
		s, _, err := ledger.Inspect(agentState)
		if err != nil {
			return err
		}
		return errors.Join(agentHealth(t), want("the pinned CPUs in the new ledger", s.Usage().CPUs.Len(), 4))
	})
	c.verify(t)
}

// outgrow asks for more memory than a NUMA node has, and less than the machine has.
func (c *cluster) outgrow(t *testing.T) {
	memoryLimit := func(pid int) string { return read(cgroupOfProcess(pid) + "/memory.max") }
	resizePod(t, "later", "cpu=1 memory=2500Mi")
	eventually(t, func() error {
		pod, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/later")
		return errors.Join(err, shows(fmt.Append(nil, pod.Status.Conditions), "even without other pods"))
	})
	expect.NoError(t, want("its limit", memoryLimit(c.pinned["later.c0"].pid), fmt.Sprint(64<<20)))

	// The kubelet creates the next container with the new limit.
	restarted := restart(t, "later.c0")
	expect.NoError(t, want("its limit after a restart", memoryLimit(restarted.pid), fmt.Sprint(2500<<20)))
	expect.NoError(t, want("its memory nodes after a restart", restarted.mems.String(), "0-1"))
	expectFinding(t, "warning: default/later")
	awaitEvent(t, "later", "BerthUnpinned", "default/later")
	deletePod(t, "later")
	delete(c.pinned, "later.c0")
	c.verify(t)
}

func (c *cluster) replaceDuringStop(t *testing.T) {
	slow := probePod("slow", "")
	slow.Spec.Containers[0].Args = []string{"stubborn"}
	slow.Spec.TerminationGracePeriodSeconds = new(int64(3600))
	createPod(t, slow)
	pid := atStart(t, "slow.c0").pid
	deletePod(t, "slow")
	eventually(t, func() error {
		_, err := os.Stat(probeDir + "/slow.c0.terminated")
		return err
	})
	c.deleteAgent(t)
	c.createAgent(t)
	eventually(t, func() error { return shows(fmt.Append(nil, agentHealth(t)), "default/slow") })
	createPod(t, probePod("unhindered", "cpu=1 memory=64Mi"))
	atStart(t, "unhindered.c0")

	expect.NoError(t, syscall.Kill(pid, syscall.SIGUSR2))
	c.expectPutRight(t, "unhindered.c0", 1)
}

func (c *cluster) terminate(t *testing.T) {
	signalAgent(t, syscall.SIGTERM)
	eventually(t, func() error {
		pod, err := get[v1.Pod](t.Context(), apiServer+agentPods+"/"+c.agent.Name)
		if err != nil {
			return err
		}
		status := pod.Status.ContainerStatuses[0]
		ended := cmp.Or(
			status.State.Terminated,
			status.LastTerminationState.Terminated,
			&v1.ContainerStateTerminated{Reason: "still running"},
		)
		return want("its end", ended.Reason, "Completed")
	})
	c.pinned.verify(t)
}
