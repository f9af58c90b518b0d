package clusterplan

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/cli/machines"
	"github.com/berth/berth/internal/cli/manifests"
	"github.com/berth/berth/internal/cli/nodefiles"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/scheduler/internal/snapshot"
	"github.com/berth/berth/scheduler/internal/views"
)

// clusterOf has empty nodes with 15 CPUs each.
func clusterOf(t *testing.T, count int) *snapshot.Cluster {
	t.Helper()
	machine, err := testnode.Small.Build()
	expect.NoError(t, err)
	described, err := nodefiles.Files{}.LoadOn(machines.Hardware{Machine: machine})
	expect.NoError(t, err)
	cluster := &snapshot.Cluster{}
	for i := range count {
		cluster.Nodes = append(cluster.Nodes, copyOf(Described(described, nil, nil), fmt.Sprint("node-", i)))
	}
	return cluster
}

// planJobs takes the count and the CPUs of each Job's pods.
func planJobs(t *testing.T, request Request, jobs ...[2]int) *Result {
	t.Helper()
	var text strings.Builder
	for i, job := range jobs {
		const form = "---\n{kind: Job, metadata: {name: j%d}, spec: {parallelism: %d, template: " +
			"{spec: {containers: [{name: a, resources: {limits: {cpu: %d, memory: 1Gi}}}]}}}}\n"
		fmt.Fprintf(&text, form, i, job[0], job[1])
	}
	query := manifests.Query{Paths: []string{manifests.Stdin}, Stdin: strings.NewReader(text.String()), Namespace: "default", MaxPods: 100}
	input, err := manifests.Read(query)
	expect.NoError(t, err)
	expect.NoError(t, input.Admit(manifests.Objects{}))
	request.Input = input
	request.Progress = func(int, int, int) {}
	result, err := Plan(t.Context(), request)
	expect.NoError(t, err)
	return result
}

func TestAPodOnANodeWithoutAViewIsNotJudged(t *testing.T) {
	cluster := clusterOf(t, 1)
	cluster.Nodes[0].View, cluster.Nodes[0].State = nil, views.Missing
	result := planJobs(t, Request{Cluster: cluster}, [2]int{1, 4})
	expect.Equal(t, result.Tally, Tally{Pods: 1, Placed: 1, Nodes: 1})
	expect.Equal(t, fmt.Sprint(result.NotJudged), "[default/j0: "+blindly+"]")

	cluster.Nodes[0].State = views.Damaged
	expect.Equal(t, planJobs(t, Request{Cluster: cluster}, [2]int{1, 4}).Placed, 0)
}

func TestTheClustersPendingPodsComeFirst(t *testing.T) {
	pending := testpod.New("pending", "cpu=8 memory=1Gi")
	pending.Status.QOSClass = v1.PodQOSGuaranteed
	cluster := clusterOf(t, 1)
	cluster.Unbound = []*v1.Pod{pending}
	placed := func() int { return planJobs(t, Request{Cluster: cluster}, [2]int{3, 5}).Placed }
	expect.Equal(t, placed(), 1)
	pending.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionFalse}}
	expect.Equal(t, placed(), 3)
	pending.Status.NominatedNodeName = "node-0"
	expect.Equal(t, placed(), 1)
}

func TestAFitThatDependsOnTheOrderIsNotJudged(t *testing.T) {
	request := Request{Cluster: clusterOf(t, 2)}
	lucky := planJobs(t, request, [2]int{1, 15}, [2]int{2, 7})
	expect.Equal(t, lucky.Placed, 3)
	expect.Equal(t, lucky.DependsOnLuck && len(lucky.NotJudged) == 1, true)
	expect.Equal(t, planJobs(t, request, [2]int{1, 2}, [2]int{2, 7}).DependsOnLuck, false)
}

func TestNewNodesLikeAnotherHaveItsDaemonsAndNoOtherPods(t *testing.T) {
	cluster := clusterOf(t, 1)
	node := cluster.Nodes[0]
	node.Spec.Unschedulable = true
	for _, owner := range []string{"DaemonSet", "ReplicaSet"} {
		pod := testpod.New(owner, "burstable cpu=5")
		pod.Spec.NodeName = node.Name
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: owner, Controller: new(true)}}
		node.Pods = append(node.Pods, pod)
	}
	like, err := Emptied(node)
	expect.NoError(t, err)
	expect.Equal(t, planJobs(t, Request{Cluster: cluster, NewNode: like}, [2]int{6, 5}).NewNodes, 3)
}
