//go:build vm

package guest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
)

const (
	agentPods  = "/api/v1/namespaces/kube-system/pods"
	agentState = "/var/lib/berth"
)

// A cluster is the guest with a stock kubelet whose policies are off, and the agent.
type cluster struct {
	containerd daemon
	agent      *v1.Pod
	agents     int
	pinned     census
}

func TestAgent(t *testing.T) {
	c := &cluster{containerd: startContainerd(t), pinned: census{}}
	loadProbeImage(t)
	defer saveAgentLog(t)
	inOrder(t, step{"the runc example", runExample},
		step{"the agent starts under its RBAC", c.deploy},
		step{"it follows a hint, and publishes", c.followHint},
		step{"pods are pinned, and the neighbour moved", c.pin},
		step{"a refused pod starts once there is room", c.refuse},
		step{"a CPU goes offline, and comes back", c.hotplug},
		step{"the agent is killed", c.killAgent},
		step{"containerd is killed", c.killContainerd},
		step{"its state folder is deleted", c.deleteState},
		step{"SIGTERM", c.terminate})
}

func saveAgentLog(t *testing.T) { saveLog(t, "agent") }

// saveLog keeps the log of a container in kube-system.
func saveLog(t *testing.T, container string) {
	command := fmt.Sprintf("cat /var/log/pods/kube-system_*/%s/*.log >/out/%[1]s.log", container)
	_, _ = run(t.Context(), "sh", "-c", command)
}

func runExample(t *testing.T) {
	_, err := run(
		t.Context(),
		"sh",
		"-c",
		"mkdir -p /tmp/rootfs/bin && cd /tmp/rootfs/bin && cp /bin/busybox . && ln -s busybox sleep && ln -s busybox grep",
	)
	must(t, err)
	out, err := run(t.Context(), "containers", "/tmp/rootfs")
	must(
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

func (c *cluster) deploy(t *testing.T) {
	loadAgentImage(t)
	startEtcd(t)
	startAPIServer(t)
	startKubelet(t, stock, "--kubeconfig", kubeconfig)
	c.agent = apply(t, "/etc/berth-agent.yaml")
	c.agent.Spec.Containers[0].Args = append(c.agent.Spec.Containers[0].Args, "--publish")
	allowPublishing(t)
	createPod(t, probePod("neighbour", "burstable cpu=100m"))
	c.startAgent(t)
	atStart(t, "neighbour.c0")
}

func loadAgentImage(t *testing.T) {
	t.Helper()
	loadImage(t, "localhost/berth-agent:dev", `["/berth-agent"]`, fileOf(t, "berth-agent", "/usr/bin/berth-agent"))
}

// apply creates the objects of a shipped manifest, and returns the pod that the controllers would, which the guest lacks.
func apply(t *testing.T, file string) (pod *v1.Pod) {
	t.Helper()
	send(
		t,
		http.MethodPost,
		"/api/v1/namespaces/kube-system/configmaps",
		v1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: "kube-root-ca.crt"},
			Data:       map[string]string{"ca.crt": read(apiCA)},
		},
	)
	objects, err := document.Split([]byte(read(file)))
	must(t, err)
	for _, object := range objects {
		var set appsv1.DaemonSet
		must(t, json.Unmarshal(object, &set))
		send(t, http.MethodPost, map[string]string{
			"ServiceAccount": "/api/v1/namespaces/kube-system/serviceaccounts", "ConfigMap": "/api/v1/namespaces/kube-system/configmaps",
			"ClusterRole": "/apis/rbac.authorization.k8s.io/v1/clusterroles", "ClusterRoleBinding": "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
			"DaemonSet": "/apis/apps/v1/namespaces/kube-system/daemonsets",
		}[set.Kind], object)
		if set.Kind == "DaemonSet" {
			pod = &v1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
		}
	}
	pod.Spec.NodeName = "node"
	env := &pod.Spec.Containers[0].Env // nothing routes the cluster's own address here
	*env = append(
		*env,
		v1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: "127.0.0.1"},
		v1.EnvVar{Name: "KUBERNETES_SERVICE_PORT", Value: "6443"},
	)
	eventually(t, func() error { _, err := get[v1.Node](t.Context(), apiServer+"/api/v1/nodes/node"); return err })
	return pod
}

func (c *cluster) startAgent(t *testing.T) {
	t.Helper()
	c.agents++
	c.agent.Name = fmt.Sprint("berth-agent-", c.agents)
	send(t, http.MethodPost, agentPods, c.agent)
	eventually(t, func() error { return agentHealth(t) })
}

func agentHealth(t *testing.T) error {
	_, err := call(t.Context(), http.MethodGet, "http://127.0.0.1:9476/healthz", nil)
	return err
}

func signalAgent(t *testing.T, signal syscall.Signal) {
	t.Helper()
	out, err := run(t.Context(), "pidof", "berth-agent")
	must(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(out)))
	must(t, errors.Join(err, syscall.Kill(pid, signal)))
}

func (c *cluster) expectPinned(t *testing.T, container string, count int) {
	t.Helper()
	c.pinned[container] = atStart(t, container)
	own, _ := quotas(t, container)
	must(t, errors.Join(c.pinned[container].pinned(count), want("its quota", own, "max")))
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
	const hint = `[{"container":"c0","nodes":"1","cpus":"12-13","mems":"1"}]`
	pod.Annotations = map[string]string{planner.HintAnnotation: hint}
	createPod(t, pod)
	must(t, want("its CPUs", atStart(t, "hinted.c0").cpus.String(), "12-13"))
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
	must(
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
	eventually(t, func() error {
		events, err := call(
			t.Context(),
			http.MethodGet,
			apiServer+"/api/v1/namespaces/default/events?fieldSelector=reason=FailedCreatePodSandBox",
			nil,
		)
		return errors.Join(
			err,
			want(
				"an event explains it",
				strings.Contains(string(events), "pod default/patient, container c0: cannot be aligned"), true,
			),
		)
	})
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
	_, err := call(t.Context(), http.MethodDelete, apiServer+agentPods+"/"+c.agent.Name, nil)
	must(t, err)
	eventually(t, func() error {
		_, err := call(t.Context(), http.MethodGet, apiServer+agentPods+"/"+c.agent.Name, nil)
		return want("the agent's pod is gone", err != nil && agentHealth(t) != nil, true)
	})
	addStatic(t, probePod("meanwhile", small))
	must(t, want("where it starts", atStart(t, "meanwhile.c0").cpus.String(), allCPUs.String()))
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
	must(
		t,
		want(
			"the ledger",
			fmt.Sprint(slices.Sorted(slices.Values(ledger(t, agentState)))), "[berth-agent-2 later neighbour patient]",
		),
	)
}

func (c *cluster) deleteState(t *testing.T) {
	must(t, os.RemoveAll(agentState))
	eventually(t, func() error {
		s, _, err := state.Inspect(agentState)
		if err != nil {
			return err
		}
		return errors.Join(agentHealth(t), want("the pinned CPUs in the new ledger", s.Usage().CPUs.Len(), 4))
	})
	c.verify(t)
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
