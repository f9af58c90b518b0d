//go:build vm

package guest

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/planner"
)

const topologiesPath = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"

func TestScheduler(t *testing.T) {
	startContainerd(t)
	loadProbeImage(t)
	loadAgentImage(t)
	startEtcd(t)
	startAPIServer(t)
	defer savePodLogs()
	inOrder(t, step{"the publisher hands berth-kubelet its pool, and publishes its view", deployPublisher},
		step{"a pod that fits no NUMA node waits for a neighbour to go", waitForANUMANode},
		step{"berth-kubelet leaves its pool", leavePoolAsKubelet})
}

// awaitPublished waits until the object has the node's policy, and so many CPUs available on each NUMA node.
func awaitPublished(t *testing.T, policy string, cpus ...int) {
	t.Helper()
	type topology struct {
		Attributes []struct{ Name, Value string }
		Zones      []struct {
			Resources []struct{ Name, Available string }
		}
	}
	eventually(t, func() error {
		object, err := get[topology](t.Context(), apiServer+topologiesPath+"/node")
		var available []string
		for _, zone := range object.Zones {
			available = append(available, zone.Resources[0].Available)
		}
		attributes := fmt.Append(nil, object.Attributes)
		return errors.Join(err, want("available CPUs", fmt.Sprint(available), fmt.Sprint(cpus)),
			shows(attributes, "{topologyManagerPolicy "+policy+"}", "{berthView "))
	})
}

func deployPublisher(t *testing.T) {
	startKubelet(t, berthed, "--kubeconfig", kubeconfig, "--config-dir", "/etc/kubernetes/static")
	publisher := apply(t, schedulerManifest, "berth-publisher-berth-kubelet")
	configurePool(t, "berth-kubelet", "{followHints: true, policies: {topologyManagerPolicy: restricted}}")
	joinPool(t, "berth-kubelet")
	publisher.Name = "berth-publisher"
	send(t, http.MethodPost, agentPods, publisher)
	awaitPublished(t, "restricted", 6, 8)
}

// schedule leaves the node to the scheduler. No controller takes the new node's taint away.
func schedule(t *testing.T, name, container string) {
	t.Helper()
	pod := probePod(name, container)
	pod.Spec.NodeName = ""
	pod.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
	createPod(t, pod)
}

func waitForANUMANode(t *testing.T) {
	start(t, "berth-scheduler", "--kubeconfig", kubeconfig, "--leader-elect=false", "--secure-port=0")
	for _, name := range []string{"left", "right"} {
		schedule(t, name, "cpu=4 memory=64Mi")
		atStart(t, name+".c0") // a scheduler that is still starting would take the pods in any order
	}
	schedule(t, "large", "cpu=5 memory=64Mi")
	const reason = "refused by Berth: TopologyAffinityError: no aligned NUMA nodes have cpu=5 for container c0"
	eventually(t, func() error {
		pod, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/large")
		expect.NoError(t, want("its node", pod.Spec.NodeName, ""))
		conditions := fmt.Append(nil, pod.Status.Conditions)
		return errors.Join(err, want("its phase", pod.Status.Phase, v1.PodPending), shows(conditions, reason))
	})
	awaitPublished(t, "restricted", 2, 4)

	deletePod(t, "right")
	seen := atStart(t, "large.c0")
	pod, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/large")
	expect.NoError(t, err)
	hint := fmt.Sprintf(`{"uid":%q,"places":[{"container":"c0","nodes":"1","cpus":"%v","mems":"%v"}]}`,
		pod.UID, seen.cpus, seen.mems)
	expect.NoError(t, want("its hint, against where it runs", pod.Annotations[planner.HintAnnotation], hint))
	awaitPublished(t, "restricted", 2, 3)
}

func leavePoolAsKubelet(t *testing.T) {
	pinned := takeCensus(t, "left.c0", "large.c0")
	joinPool(t, "")
	_, err := call(t.Context(), http.MethodDelete, apiServer+agentPods+"/berth-publisher", nil)
	expect.NoError(t, err)
	awaitGone(t, apiServer+agentPods+"/berth-publisher")
	eventually(t, func() error {
		return want("the node's copies of the pool", read("/var/lib/kubelet/berth-pool/pool.json")+read("/var/lib/kubelet/berth/last-good-pool.json"), "")
	})
	pinned.verify(t)
}
