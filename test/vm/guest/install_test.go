//go:build vm

package guest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/planner"
)

const (
	// beforeReboot has the time and an installation's CPUs.
	beforeReboot = "/root/before-reboot"
	daemonURL    = "http://192.0.2.1:9476"
	upgrade      = "helm upgrade berth deploy/chart -n kube-system -f berth.yaml --wait --set "
)

// sections are those of the page that have commands. The host has built the images.
var sections = []string{
	"Before you begin", "Build the images", "Install", "Put the node into a pool", "Run a pinned pod", "Add the scheduler",
	"Change a policy", "Undo a change", "Take the node out of its pool", "Uninstall",
}

// An installation is a node with two pods from before Berth: the shared "neighbour", and the Guaranteed "early".
type installation struct {
	page
	// early and deployment are the exclusive CPUs of that pod, and of the page's Deployment.
	early, deployment cpuset.CPUSet
}

func TestInstall(t *testing.T) {
	defer savePodLogs()
	i := &installation{page: readPage("docs/getting-started.md")}
	expect.Equal(t, fmt.Sprint(slices.Sorted(maps.Keys(i.page))), fmt.Sprint(slices.Sorted(slices.Values(sections))))
	inOrder(t, step{"a cluster with pods", startClusterWithPods},
		step{"the default install", i.install},
		step{"a full node joins a pool", i.join},
		step{"a pinned Deployment", i.runDeployment},
		step{"the scheduler", i.addScheduler},
		step{"a pod stays Pending, and then runs", i.waitForRoom},
		step{"an upgrade with changed policies, and a rollback", i.changePolicies},
		step{"bad values, and a rollback", i.giveBadValues})
	write(t, beforeReboot, fmt.Sprintln(time.Now().Unix(), i.early, i.deployment))
}

func TestInstallAfterReboot(t *testing.T) {
	defer savePodLogs()
	i := &installation{page: readPage("docs/getting-started.md")}
	saved := strings.Fields(read(beforeReboot))
	mustRun(t, "date", "--set", "@"+saved[0]) // the guest's clock had run ahead of the host's
	i.early = parseCPUs(t, saved[1])
	i.deployment = parseCPUs(t, saved[2])
	inOrder(t, step{"a reboot", i.comeBack},
		step{"the node leaves its pool, and joins again", i.leaveAndJoin},
		step{"the uninstall", i.uninstall})
}

func parseCPUs(t *testing.T, list string) cpuset.CPUSet {
	t.Helper()
	cpus, err := cpuset.Parse(list)
	expect.NoError(t, err)
	return cpus
}

func startClusterWithPods(t *testing.T) {
	loadShippedImages(t)
	startCluster(t)
	runProbePod(t, "neighbour", "burstable cpu=100m")
	runProbePod(t, "early", small)
}

// awaitPlaces asks both containers where they are, and checks that neither has been restarted.
func awaitPlaces(t *testing.T, early, neighbour cpuset.CPUSet, earlyQuotas string) {
	t.Helper()
	eventually(t, func() error {
		return errors.Join(
			want("the early pod's CPUs", now(t, "early.c0").cpus.String(), early.String()),
			want("the neighbour's CPUs", now(t, "neighbour.c0").cpus.String(), neighbour.String()),
			hasQuotas(t, "early.c0", earlyQuotas))
	})
	for _, container := range []string{"early.c0", "neighbour.c0"} {
		expect.NoError(t, want(container+"'s starts", len(strings.Fields(read(probeDir+"/"+container+".starts"))), 1))
	}
}

func awaitUntouched(t *testing.T) {
	t.Helper()
	awaitPlaces(t, allCPUs, allCPUs, "200000 200000")
}

// awaitPinned takes the CPUs that are not in the shared pool for another reason.
func (i *installation) awaitPinned(t *testing.T, withheld ...int) {
	t.Helper()
	awaitPlaces(t, i.early, allCPUs.Difference(i.early.Union(i.deployment, cpuset.New(withheld...))), "max max")
}

// guardEarly fails the step if the neighbour can use the early pod's CPUs at any time during it.
func (i *installation) guardEarly(t *testing.T) {
	file := cgroupOf(t, "neighbour.c0") + "/cpuset.cpus.effective"
	guard := func(ctx context.Context) error {
		for ; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
			if cpus, err := cpuset.Parse(read(file)); err != nil || !cpus.Intersection(i.early).IsEmpty() {
				return fmt.Errorf("the neighbour has had the CPUs %v (%w)", cpus, err)
			}
		}
		return nil
	}
	result := make(chan error)
	go func() { result <- guard(t.Context()) }()
	t.Cleanup(func() { expect.NoError(t, <-result) })
}

func deploymentCPUs(t *testing.T) (cpuset.CPUSet, error) {
	out, err := shell(t, "kubectl exec deployment/pinned -- grep Cpus_allowed_list /proc/1/status")
	if err != nil {
		return cpuset.New(), fmt.Errorf("%w: %s", err, out)
	}
	return cpuset.Parse(strings.TrimSpace(strings.TrimPrefix(out, "Cpus_allowed_list:")))
}

// findDeployment waits for a rollout's older pod to go.
func (i *installation) findDeployment(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		pods, err := get[v1.PodList](t.Context(), apiServer+podsPath+"?labelSelector=app=pinned")
		return errors.Join(err, want("the Deployment's pods", len(pods.Items), 1))
	})
	var err error
	i.deployment, err = deploymentCPUs(t)
	expect.NoError(t, errors.Join(err, want("its CPUs", i.deployment.Size(), 2)))
}

// awaitDaemon waits until the node has only this one, and it is ready and has never crashed.
func awaitDaemon(t *testing.T, name string) (uid types.UID) {
	t.Helper()
	eventually(t, func() error {
		pods, err := get[v1.PodList](t.Context(), apiServer+agentPods+"?labelSelector=app.kubernetes.io/component=berth-daemon")
		if err != nil || len(pods.Items) != 1 || len(pods.Items[0].Status.ContainerStatuses) == 0 {
			return fmt.Errorf("there are %d daemons (%w)", len(pods.Items), err)
		}
		pod := pods.Items[0]
		uid = pod.UID
		status := pod.Status.ContainerStatuses[0]
		return errors.Join(want("the daemon", pod.Spec.ServiceAccountName, name), want("it is ready", status.Ready, true),
			want("its restarts", status.RestartCount, 0), want("it is being deleted", pod.DeletionTimestamp != nil, false))
	})
	return uid
}

func awaitMetric(t *testing.T, series string) {
	t.Helper()
	eventually(t, func() error {
		metrics, err := call(t.Context(), http.MethodGet, daemonURL+"/metrics", nil)
		return errors.Join(err, shows(metrics, series+"\n"))
	})
}

func (i *installation) install(t *testing.T) {
	out := i.run(t, "Install")
	expect.NoError(t, shows([]byte(out), "The agent can run on this node."))
	awaitDaemon(t, "berth-observer")
	awaitMetric(t, "berth_observed_kubelet_up 1")
	awaitUntouched(t)
}

// join has no room for the agent but the observer's.
func (i *installation) join(t *testing.T) {
	runProbePod(t, "filler", "burstable cpu=13880m")
	i.run(t, "Put the node into a pool")
	awaitDaemon(t, "berth-agent")
	eventually(t, func() error {
		i.early = now(t, "early.c0").cpus
		return want("the early pod's CPUs", i.early.Size(), 2)
	})
	i.awaitPinned(t)
	awaitMetric(t, "kubelet_cpu_manager_exclusive_cpu_allocation_count 2")
	filler, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/filler")
	expect.NoError(t, errors.Join(err, want("a pod has been preempted", filler.DeletionTimestamp != nil, false)))
	deletePod(t, "filler")
}

func (i *installation) runDeployment(t *testing.T) {
	out := i.run(t, "Run a pinned pod")
	i.findDeployment(t)
	expect.NoError(t, shows([]byte(out), "Cpus_allowed_list:\t"+i.deployment.String(), "default/pinned-"))
	i.awaitPinned(t)
}

// addScheduler replaces the agent's pod too.
func (i *installation) addScheduler(t *testing.T) {
	i.guardEarly(t)
	before := awaitDaemon(t, "berth-agent")
	i.run(t, "Add the scheduler")
	expect.NoError(t, want("the agent has been replaced", awaitDaemon(t, "berth-agent") != before, true))
	i.findDeployment(t)
	i.awaitPinned(t)
}

func scheduleAligned(t *testing.T, name, container string) {
	t.Helper()
	pod := probePod(name, container)
	pod.Annotations = map[string]string{class.Annotation: "aligned"}
	pod.Spec.NodeName = ""
	pod.Spec.SchedulerName = "berth-scheduler"
	createPod(t, pod)
}

// waitForRoom leaves 3 CPUs free on each NUMA node.
func (i *installation) waitForRoom(t *testing.T) {
	scheduleAligned(t, "large", "cpu=5 memory=64Mi")
	atStart(t, "large.c0")
	scheduleAligned(t, "patient", "cpu=4 memory=64Mi")
	eventually(t, func() error {
		pod, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/patient")
		expect.NoError(t, want("its node", pod.Spec.NodeName, ""))
		return errors.Join(err, shows(fmt.Append(nil, pod.Status.Conditions), "refused by Berth: TopologyAffinityError"))
	})
	deletePod(t, "large")
	cpus := atStart(t, "patient.c0").cpus
	expect.NoError(t, want("it has 4 CPUs on one NUMA node", cpus.Size() == 4 && cpus.IsSubsetOf(nodeCPUs[1]), true))
	i.awaitPinned(t, cpus.List()...)

	// Hints come on once the kubelet has updated the pool's ConfigMap, which it has done for the agent's new pod.
	pod, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/patient")
	expect.NoError(t, errors.Join(err, shows([]byte(pod.Annotations[planner.HintAnnotation]), fmt.Sprintf(`"cpus":"%v"`, cpus))))
	_, err = call(t.Context(), http.MethodPatch, apiServer+podsPath+"/patient", json.RawMessage(`{"metadata": {"annotations": {"berth/place": "{}"}}}`))
	expect.Mentions(t, err, "only the scheduler may")
	deletePod(t, "patient")
	i.awaitPinned(t)
}

func (i *installation) changePolicies(t *testing.T) {
	i.guardEarly(t)
	agent := awaitDaemon(t, "berth-agent")
	i.run(t, "Change a policy")
	i.awaitPinned(t, 0, 1)
	i.run(t, "Undo a change")
	i.awaitPinned(t)
	expect.NoError(t, want("the agent's pod", awaitDaemon(t, "berth-agent"), agent))
}

func (i *installation) giveBadValues(t *testing.T) {
	i.guardEarly(t)
	out, err := shell(t, upgrade+"pools.default.policies.reservedSystemCPU=0")
	expect.NoError(t, errors.Join(want("helm has failed", err != nil, true), shows([]byte(out), "reservedSystemCPU")))

	// Only the node can tell that this lacks reservedMemory. The good half of the change must not be applied either.
	mustShell(t, upgrade+"pools.default.policies.memoryManagerPolicy=Static,pools.default.policies.reservedSystemCPUs=0-5")
	awaitEvent(t, exampleNode, "BerthBadConfiguration", "reservedMemory")
	awaitMetric(t, "berth_config_last_reload_successful 0")
	mustShell(t, "kubectl -n kube-system delete pod -l app.kubernetes.io/name=berth-agent")
	awaitDaemon(t, "berth-agent")
	awaitMetric(t, "berth_config_last_reload_successful 0")
	i.awaitPinned(t)

	i.run(t, "Undo a change")
	awaitMetric(t, "berth_config_last_reload_successful 1")
	i.awaitPinned(t)
}

func (i *installation) awaitDeployment(t *testing.T, wanted cpuset.CPUSet) {
	t.Helper()
	eventually(t, func() error {
		cpus, err := deploymentCPUs(t)
		return errors.Join(err, want("the Deployment's CPUs", cpus.String(), wanted.String()))
	})
}

func (i *installation) comeBack(t *testing.T) {
	startCluster(t)
	i.awaitPinned(t)
	i.awaitDeployment(t, i.deployment)
}

func (i *installation) leaveAndJoin(t *testing.T) {
	i.run(t, "Take the node out of its pool")
	awaitUntouched(t)
	i.awaitDeployment(t, allCPUs)
	awaitDaemon(t, "berth-observer")
	mustRun(t, "systemctl", "daemon-reload") // which writes the quotas that systemd has on record
	awaitUntouched(t)

	mustShell(t, "kubectl label node "+exampleNode+" berth/pool=default")
	awaitDaemon(t, "berth-agent")
	i.awaitPinned(t)
}

func (i *installation) uninstall(t *testing.T) {
	i.run(t, "Uninstall")
	awaitUntouched(t)
	const kinds = "daemonsets,deployments,configmaps,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings," +
		"priorityclasses,validatingadmissionpolicies,validatingadmissionpolicybindings"
	expect.NoError(t, want("what is left", mustShell(t, "kubectl get -A -o name -l app.kubernetes.io/part-of=berth "+kinds), ""))
}
