//go:build vm

package guest

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/testing/expect"
)

var (
	recordedKubelet = flag.String("kubelet", stock, "the program that TestRecord runs")
	cgroupDriver    = flag.String("cgroup-driver", "systemd", "the driver for TestRecord and TestQuotas")
)

// settlingTime is longer than the periods of the kubelet's and Berth's reconciliations.
const settlingTime = 12 * time.Second

// qosUpdatePeriod is how often the kubelet lifts the root cgroup's limits on huge pages. At its start,
// that races with setting them.
const qosUpdatePeriod = time.Minute

// TestRecord runs a set of pods, and writes down the node after each of several events. It runs under systemd,
// once with each kubelet, and test/e2e compares the records.
func TestRecord(t *testing.T) {
	reserveHugePages(t)
	startServices(t)
	kubelet := startRecordedKubelet(t, "--reserved-cpus=0,1")
	time.Sleep(qosUpdatePeriod)
	record(t, "0-idle")

	createRecordedPods(t)
	record(t, "1-start")

	resizeAndWait(t, "burstable", "cpu=300m memory=96Mi")
	resizeAndWait(t, "huge-shared", "cpu=700m memory=96Mi hugepages-2Mi=8Mi")
	record(t, "2-resize")

	kubelet = restartRecordedKubelet(t, kubelet, "--reserved-cpus=0,1")
	record(t, "3-restart")

	setOnline(t, 15, false)
	record(t, "4-offline")
	setOnline(t, 15, true)
	record(t, "5-online")

	// A kubelet takes either a list of reserved CPUs or a reserved cgroup. This amount comes to the same CPUs.
	restartRecordedKubelet(t, kubelet, "--system-reserved=cpu=2,memory=400Mi",
		"--system-reserved-cgroup="+makeReservedCgroup(t), "--enforce-node-allocatable=pods,system-reserved")
	record(t, "6-reserved-cgroup")
}

// startServices takes etcd and the API server from the node suite, which has those of the kubelet's version.
func startServices(t *testing.T) {
	t.Helper()
	writeKubeconfig(t)
	t.Chdir("/tmp")
	start(t, "e2e_node.test", "--run-services-mode", "--bearer-token", adminToken)
	startContainerdUnit(t)
	eventually(t, func() error {
		_, err := call(t.Context(), http.MethodGet, apiServer+"/api/v1/namespaces/default", nil)
		return err
	})
}

// startContainerdUnit gives it the cgroup driver, and the images.
func startContainerdUnit(t *testing.T) {
	t.Helper()
	const settings = "/etc/containerd/config.toml"
	write(t, settings, strings.Replace(read(settings), "SystemdCgroup = true", fmt.Sprint("SystemdCgroup = ", *cgroupDriver == "systemd"), 1))
	mustRun(t, "systemctl", "start", "containerd")
	mustRun(t, "ctr", "-n", "k8s.io", "images", "import", "--local", "/etc/e2e/images/pause.tar")
	loadProbeImage(t)
}

// startRecordedKubelet leaves it to the kubelet to learn the cgroup driver from the runtime.
func startRecordedKubelet(t *testing.T, flags ...string) daemon {
	t.Helper()
	flags = append(flags, "--config=/etc/e2e/side-by-side.yaml", "--kubeconfig", kubeconfig, "--housekeeping-interval=50s")
	kubelet := start(t, *recordedKubelet, flags...)
	eventually(t, func() error {
		out, err := call(t.Context(), http.MethodGet, kubeletURL+"/metrics", nil)
		return errors.Join(err, want("it syncs pods", strings.Contains(string(out), "\nkubelet_working_pods{"), true))
	})
	return kubelet
}

// restartRecordedKubelet makes the pod with pod-level resources anew, since a stock kubelet's restart kills it.
func restartRecordedKubelet(t *testing.T, old daemon, flags ...string) daemon {
	t.Helper()
	pod := podLevelPod()
	deletePod(t, pod.Name)
	eventually(t, func() error {
		sandboxes, err := run(t.Context(), "ctr", "-n", "k8s.io", "containers", "list", "--quiet",
			`labels."io.kubernetes.pod.name"==`+pod.Name)
		return errors.Join(err, want("what is left of "+pod.Name, string(sandboxes), ""))
	})
	old.stop(t, syscall.SIGTERM)
	kubelet := startRecordedKubelet(t, flags...)
	createAndAwaitAdmission(t, pod)
	return kubelet
}

func makeReservedCgroup(t *testing.T) string {
	t.Helper()
	if *cgroupDriver == "systemd" {
		write(t, "/run/systemd/system/reserved.slice", "[Slice]\nAllowedCPUs=0-1\n")
		mustRun(t, "systemctl", "start", "reserved.slice")
		return "/reserved.slice"
	}
	write(t, "/sys/fs/cgroup/reserved/cpuset.cpus", "0-1")
	return "/reserved"
}

// createRecordedPods goes one at a time, since the order of admission decides the places.
func createRecordedPods(t *testing.T) {
	t.Helper()
	send(t, http.MethodPost, "/apis/node.k8s.io/v1/runtimeclasses", json.RawMessage(
		`{"metadata": {"name": "heavy"}, "handler": "runc", "overhead": {"podFixed": {"cpu": "250m", "memory": "20Mi"}}}`))
	for _, pod := range []*v1.Pod{
		probePod("best-effort", ""),
		burstablePod("burstable", "cpu=200m memory=64Mi"),
		probePod("guaranteed", "cpu=500m memory=64Mi"),
		probePod("huge-pinned", small+" hugepages-2Mi=20Mi"),
		burstablePod("huge-shared", "cpu=500m memory=64Mi hugepages-2Mi=8Mi"),
		probePod("sidecar", "sidecar cpu=1 memory=64Mi", "cpu=1 memory=64Mi", "cpu=100m memory=32Mi"),
		probePod("pinned-init", "init cpu=1 memory=32Mi", "cpu=100m memory=32Mi"),
		heavy(probePod("overhead", "cpu=1 memory=64Mi")),
		podLevelPod(),
	} {
		createAndAwaitAdmission(t, pod)
	}
}

func createAndAwaitAdmission(t *testing.T, pod *v1.Pod) {
	t.Helper()
	createPod(t, pod)
	eventually(t, func() error {
		pod, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/"+pod.Name)
		mustNotHaveFailed(t, pod)
		return errors.Join(err, want(pod.Name+" is admitted", len(pod.Status.ContainerStatuses) > 0, true))
	})
}

func mustNotHaveFailed(t *testing.T, pod v1.Pod) {
	t.Helper()
	if pod.Status.Phase == v1.PodFailed {
		t.Fatalf("%s has failed: %s", pod.Name, pod.Status.Message)
	}
}

// heavy gives a pod the RuntimeClass that has an overhead.
func heavy(pod *v1.Pod) *v1.Pod {
	pod.Spec.RuntimeClassName = new("heavy")
	return pod
}

func podLevelPod() *v1.Pod {
	return heavy(probePod("pod-level", "pod cpu=3 memory=192Mi", "cpu=1 memory=64Mi", ""))
}

// burstablePod has limits, but requests only half of its memory.
func burstablePod(name, container string) *v1.Pod {
	pod := probePod(name, container)
	requests := pod.Spec.Containers[0].Resources.Requests
	requests[v1.ResourceMemory] = *resource.NewQuantity(requests.Memory().Value()/2, resource.BinarySI)
	return pod
}

func resizeAndWait(t *testing.T, name, container string) {
	t.Helper()
	resized := burstablePod(name, container)
	resizeTo(t, resized)
	eventually(t, func() error {
		pod, err := get[v1.Pod](t.Context(), apiServer+podsPath+"/"+name)
		expect.NoError(t, err)
		limits := pod.Status.ContainerStatuses[0].Resources.Limits
		return want(name+" is resized", equality.Semantic.DeepEqual(limits, resized.Spec.Containers[0].Resources.Limits), true)
	})
}

// record waits until all pods run and the node has come to rest, and writes it to a file in /out.
func record(t *testing.T, stage string) {
	t.Helper()
	setDeadline(stage, stepBudget)
	eventually(t, func() error {
		pods, err := get[v1.PodList](t.Context(), kubeletURL+"/pods")
		for _, pod := range pods.Items {
			mustNotHaveFailed(t, pod)
			for _, c := range pod.Status.ContainerStatuses {
				err = errors.Join(err, want(pod.Name+" runs", c.State.Running != nil, true))
			}
		}
		return err
	})
	var last facts
	eventually(t, func() error {
		time.Sleep(settlingTime)
		before := last
		last = gatherFacts(t)
		return want("the node is at rest", maps.Equal(before, last), true)
	})
	text, err := json.MarshalIndent(last, "", " ")
	expect.NoError(t, err)
	write(t, "/out/"+stage+".json", string(text))
}
