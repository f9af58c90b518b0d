//go:build vm

package guest

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/document"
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
	inOrder(t, step{"the agent publishes from berth-kubelet's socket", deployPublisher},
		step{"a pod that fits no NUMA node waits for a neighbour to go", waitForANUMANode})
}

// allowPublishing leaves out the admission policy, which the guest's API server does not serve.
func allowPublishing(t *testing.T) {
	t.Helper()
	crd, err := document.Split([]byte(read("/etc/noderesourcetopologies.yaml")))
	expect.NoError(t, err)
	send(t, http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd[0])
	rights, err := document.Split([]byte(read("/etc/publishing.yaml")))
	expect.NoError(t, err)
	send(t, http.MethodPost, "/apis/rbac.authorization.k8s.io/v1/clusterroles", rights[0])
	send(t, http.MethodPost, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", rights[1])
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
	startKubelet(t, berthed, "--kubeconfig", kubeconfig, "--config-dir", "/etc/kubernetes/static", "--berth-follow-hints")
	allowPublishing(t)
	publisher := apply(t, "/etc/berth-publisher.yaml")
	joinPool(t, "berth-kubelet")
	publisher.Name = "berth-publisher"
	send(t, http.MethodPost, agentPods, publisher)
	awaitPublished(t, "single-numa-node", 6, 8)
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
	awaitPublished(t, "single-numa-node", 2, 4)

	deletePod(t, "right")
	seen := atStart(t, "large.c0")
	pod, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/large")
	expect.NoError(t, err)
	hint := fmt.Sprintf(`{"uid":%q,"places":[{"container":"c0","nodes":"1","cpus":"%v","mems":"%v"}]}`,
		pod.UID, seen.cpus, seen.mems)
	expect.NoError(t, want("its hint, against where it runs", pod.Annotations[planner.HintAnnotation], hint))
	awaitPublished(t, "single-numa-node", 2, 3)
}
