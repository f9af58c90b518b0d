//go:build vm

package guest

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/expect"
)

const (
	classFile = "/tmp/classes.yaml"
	classes   = `classes:
- {name: strict, namespaces: [default], cpuKind: isolated, cpuOptions: {full-pcpus-only: "true"}}
- {name: spanning, topologyPolicy: fewest-numa-nodes, memory: split}
- {name: local, cpus: shared-local}
- {name: mixed, cpus: exclusive-and-shared}
- {name: foreign, namespaces: [telco]}
`
)

var isolated = cpuset.New(14, 15)

// A classHost is berth-kubelet or the agent.
type classHost struct {
	// name starts those of its pods.
	name            string
	start           func(*testing.T) daemon
	socket, metrics string
	process         daemon
}

// TestClasses needs a guest with isolated CPUs.
func TestClasses(t *testing.T) {
	startContainerd(t)
	loadProbeImage(t)
	startEtcd(t)
	startAPIServer(t)
	kubelet := &classHost{
		name:    "kubelet",
		socket:  "/var/lib/kubelet/pod-resources/kubelet.sock",
		metrics: "http://127.0.0.1:10255/metrics",
		start: func(t *testing.T) daemon {
			const dropIns = "--config-dir=/etc/kubernetes/static"
			return startKubelet(t, berthed, "--kubeconfig", kubeconfig, "--berth-config", classFile, dropIns)
		},
	}
	agent := &classHost{
		name:    "agent",
		socket:  "/run/berth/berth.sock",
		metrics: "http://127.0.0.1:9476/metrics",
		start: func(t *testing.T) daemon {
			write(t, "/tmp/agent.yaml", read(policies)+"\nreservedSystemCPUs: \"0,1\"\n")
			flags := []string{"--config=/tmp/agent.yaml", "--berth-config", classFile, "--kubeconfig", kubeconfig}
			process := start(t, "berth-agent", append(flags, "--node-name=node")...)
			eventually(t, func() error { return agentHealth(t) })
			return process
		},
	}
	inOrder(
		t, step{"berth-kubelet", kubelet.run}, step{"to a stock kubelet", kubelet.handOver}, step{"agent", agent.run},
	)
}

func (h *classHost) run(t *testing.T) {
	inOrder(t, step{"it picks up classes", h.reload},
		step{"pods of four classes run side by side", h.startPods},
		step{"a pod from the wrong namespace is refused", h.refuse},
		step{"they follow the shared CPUs", h.comeAndGo},
		step{"they stay as they are when it restarts without their classes", h.restart},
		step{"explain accounts for a refusal from before that", h.explain},
		step{"doctor is silent until a cpuset is changed", h.doctor})
}

func (h *classHost) awaitMetric(t *testing.T, line string) {
	t.Helper()
	eventually(t, func() error {
		text, err := call(t.Context(), http.MethodGet, h.metrics, nil)
		return errors.Join(err, want("the metrics have "+line, strings.Contains(string(text), line+"\n"), true))
	})
}

// reload leaves a bad file, so the pods are admitted under the last good one.
func (h *classHost) reload(t *testing.T) {
	write(t, classFile, "classes: []")
	h.process = h.start(t)
	h.awaitMetric(t, "berth_config_last_reload_successful 1")
	write(t, classFile, classes)
	h.awaitMetric(t, `berth_class_pods{class="mixed"} 0`)
	write(t, classFile, "classes: [{name: strict, cpuKnid: isolated}]")
	h.awaitMetric(t, "berth_config_last_reload_successful 0")
}

func (h *classHost) create(t *testing.T, className, container string) {
	t.Helper()
	pod := probePod(h.name+"-"+className, container)
	if className != "plain" {
		pod.Annotations = map[string]string{class.Annotation: className}
	}
	createPod(t, pod)
}

func (h *classHost) container(className string) string { return h.name + "-" + className + ".c0" }

func (h *classHost) startPods(t *testing.T) {
	awaitNode(t)
	for _, pod := range [][2]string{
		{"strict", small},
		{"local", "cpu=500m memory=64Mi"},
		{"mixed", "cpu=1500m memory=64Mi"},
		{"spanning", "cpu=1 memory=2100Mi"},
	} {
		h.create(t, pod[0], pod[1])
		atStart(t, h.container(pod[0]))
	}
	h.verify(t, isolated)
	h.awaitMetric(t, `berth_class_pods{class="mixed"} 1`)
}

// exclusiveCPUs asks podresources, and has the pods' names without the host's.
func (h *classHost) exclusiveCPUs(t *testing.T) (map[string]cpuset.CPUSet, error) {
	var reply api.ListPodResourcesResponse
	out, err := run(t.Context(), "berth", "pods", "-o", "json", "--socket", h.socket)
	if err == nil {
		err = protojson.Unmarshal(out, &reply)
	}
	byPod := map[string]cpuset.CPUSet{}
	for _, pod := range reply.GetPodResources() {
		var cpus []int
		for _, id := range pod.GetContainers()[0].GetCpuIds() {
			cpus = append(cpus, int(id))
		}
		byPod[strings.TrimPrefix(pod.GetName(), h.name+"-")] = cpuset.New(cpus...)
	}
	return byPod, err
}

// verify looks from inside the containers. The withheld CPUs are in no shared pool.
func (h *classHost) verify(t *testing.T, withheld cpuset.CPUSet) {
	t.Helper()
	eventually(t, func() error {
		own, err := h.exclusiveCPUs(t)
		if err != nil {
			return err
		}
		shared := allCPUs.Difference(withheld)
		for _, cpus := range own {
			shared = shared.Difference(cpus)
		}
		beside := func(v view) cpuset.CPUSet { return shared.Intersection(nodeCPUs[v.mems.List()[0]]) }
		strict := now(t, h.container("strict"))
		spanning := now(t, h.container("spanning"))
		local := now(t, h.container("local"))
		mixed := now(t, h.container("mixed"))
		return errors.Join(
			want("the strict pod", fmt.Sprint(strict.cpus, strict.mems, own["strict"]), "14-15 1 14-15"),
			want("the spanning pod", fmt.Sprint(spanning.cpus, spanning.mems), fmt.Sprint(own["spanning"], " 0-1")),
			want("the local pod's CPUs", local.cpus.String(), beside(local).String()),
			want("the mixed pod's CPUs", mixed.cpus.String(), beside(mixed).Union(own["mixed"]).String()),
			want("those that it is told are its own", mixed.own, own["mixed"].String()),
			want("their memory nodes", local.mems.Size()+mixed.mems.Size(), 2),
			want("their exclusive CPUs", fmt.Sprint(own["local"].Size(), own["mixed"].Size()), "0 1"),
		)
	})
	for className, wanted := range map[string]string{"strict": "max", "spanning": "max", "local": "50000", "mixed": "max"} {
		own, pod := quotas(t, h.container(className))
		expect.NoError(t, want(className+"'s quota", own, wanted))
		if h.name == "kubelet" { // a runtime's plugin cannot lift a pod's
			expect.NoError(t, want("that of its pod", pod, wanted))
		}
		starts := strings.Fields(read(probeDir + "/" + h.container(className) + ".starts"))
		expect.NoError(t, want(className+"'s starts", len(starts), 1))
	}
}

func (h *classHost) refuse(t *testing.T) {
	h.create(t, "foreign", "")
	const message = `class "foreign" is not for this namespace; namespace "default" may use strict, spanning, local, mixed`
	url := apiServer + "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=" + h.name + "-foreign"
	eventually(t, func() error {
		events, err := get[v1.EventList](t.Context(), url)
		var messages string
		for _, event := range events.Items {
			messages += event.Reason + ": " + event.Message + "\n"
		}
		return errors.Join(err, shows([]byte(messages), "InvalidClass", message))
	})
	expect.NoError(t, want("it has started", read(probeDir+"/"+h.container("foreign")+".starts"), ""))
	deletePod(t, h.name+"-foreign")

	createPod(t, probePod(h.name+"-large", "cpu=7 memory=64Mi"))
	eventually(t, func() error {
		out, err := run(t.Context(), "berth", "history", "--pod", h.name+"-large")
		return errors.Join(err, shows(out, "refusal"))
	})
	deletePod(t, h.name+"-large")
	eventually(t, func() error {
		_, err := call(t.Context(), http.MethodGet, apiServer+podsPath+"/"+h.name+"-large", nil)
		return want("it is gone", err != nil, true)
	})
}

func (h *classHost) comeAndGo(t *testing.T) {
	before := takeCensus(t, h.container("local"), h.container("mixed"))
	h.create(t, "plain", small)
	taken := atStart(t, h.container("plain")).cpus
	for container, was := range before {
		expect.NoError(t, want(container+" used to run on the new pod's CPUs", taken.IsSubsetOf(was.cpus), true))
	}
	h.verify(t, isolated)
	deletePod(t, h.name+"-plain")
	eventually(t, func() error {
		return want("the local pod", now(t, h.container("local")).String(), before[h.container("local")].String())
	})
	h.verify(t, isolated)
}

func (h *classHost) restart(t *testing.T) {
	h.process.stop(t, syscall.SIGKILL)
	write(t, classFile, "classes: []")
	h.process = h.start(t)
	h.awaitMetric(t, `berth_class_pods{class="mixed"} 1`)
	h.create(t, "later", small) // without classes, its annotation means nothing
	atStart(t, h.container("later"))
	h.verify(t, cpuset.New())
}

func (h *classHost) explain(t *testing.T) {
	out, err := run(t.Context(), "berth", "explain", h.name+"-large")
	t.Logf("\n%s", out)
	expect.NoError(
		t,
		errors.Join(
			err,
			shows(out, "was refused at", "TopologyAffinityError", "a request for 6 of cpu", "berth/class: spanning"),
		),
	)
}

func (h *classHost) doctor(t *testing.T) {
	expectHealthy(t, 5)
	expectDoctorFinds(t, h.container("strict"))
}

// handOver has a stock kubelet take the running pods, and then leaves an empty node that is set up for the agent.
func (h *classHost) handOver(t *testing.T) {
	pinned := takeCensus(t, h.container("strict"), h.container("spanning"))
	h.process.stop(t, syscall.SIGTERM)
	kubelet := startKubelet(t, stock, "--kubeconfig", kubeconfig, "--config-dir", "/etc/kubernetes/static")
	h.create(t, "stock", small)
	pinned[h.container("stock")] = atStart(t, h.container("stock"))
	pinned.verify(t)
	eventually(t, func() error {
		mixed := now(t, h.container("mixed"))
		local := now(t, h.container("local"))
		return errors.Join(
			want("the mixed pod's CPUs", mixed.cpus.String(), mixed.own),
			want("the local pod has CPUs of both nodes", local.cpus.Contains(0) && local.cpus.Contains(13), true),
		)
	})

	_, err := call(t.Context(), http.MethodDelete, apiServer+podsPath, nil)
	expect.NoError(t, err)
	eventually(t, func() error {
		pods, err := get[v1.PodList](t.Context(), apiServer+podsPath)
		return errors.Join(err, want("pods", len(pods.Items), 0))
	})
	kubelet.stop(t, syscall.SIGTERM)
	expect.NoError(t, os.Remove("/var/lib/kubelet/cpu_manager_state"))
	expect.NoError(t, os.Remove("/var/lib/kubelet/memory_manager_state"))
	startKubelet(t, stock, "--kubeconfig", kubeconfig, "--topology-manager-policy", "single-numa-node")
}
