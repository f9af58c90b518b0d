package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/planner"
)

// startAsDeployed runs berth-scheduler with the arguments and the files that its Deployment's pod has.
// A mount namespace gives it those files at their real paths.
func (c *controlPlane) startAsDeployed() {
	t := c.t
	deployment, err := c.client.AppsV1().Deployments(metav1.NamespaceSystem).Get(t.Context(), "berth-scheduler", metav1.GetOptions{})
	expect.NoError(t, err)
	pod := deployment.Spec.Template.Spec
	configs := c.client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	config, err := configs.Get(t.Context(), pod.Volumes[0].ConfigMap.Name, metav1.GetOptions{})
	expect.NoError(t, err)

	root := t.TempDir()
	mount := func(dir string, files map[string]string) {
		expect.NoError(t, os.MkdirAll(filepath.Join(root, dir), 0o750))
		for name, text := range files {
			expect.NoError(t, os.WriteFile(filepath.Join(root, dir, name), []byte(text), 0o600))
		}
	}
	mount(pod.Containers[0].VolumeMounts[0].MountPath, config.Data)
	credentials := c.as(pod.ServiceAccountName, nil)
	mount("/var/run/secrets/kubernetes.io/serviceaccount", map[string]string{
		"token": credentials.BearerToken, "ca.crt": string(credentials.CAData), "namespace": metav1.NamespaceSystem,
	})
	server, err := url.Parse(credentials.Host)
	expect.NoError(t, err)
	const enter = `mount --bind "$0/etc" /etc && mount --bind "$0/var/run" /var/run && exec env "$@"`
	start(t, "unshare", append([]string{
		"--map-root-user", "--mount", "sh", "-c", enter, root,
		"KUBERNETES_SERVICE_HOST=" + server.Hostname(), "KUBERNETES_SERVICE_PORT=" + server.Port(), *schedulerPath,
	}, pod.Containers[0].Args...)...)
}

func (c *cluster) createForBerth(name, description string) {
	pod := newPod(name, description)
	pod.Spec.SchedulerName = "berth-scheduler"
	c.create(pod)
}

func TestTheManifestSchedulesAndWaitsForANewNodesView(t *testing.T) {
	c := startCluster(t)
	c.addNode("first", smallNode(t))
	c.awaitPublished()
	c.startAsDeployed()
	c.createForBerth("first", "cpu=8 memory=1Gi")
	expect.NoError(t, want("it has a hint", c.awaitRunning("first").Annotations[planner.HintAnnotation] != "", true))
	c.createForBerth("wide", "cpu=10 memory=1Gi")
	c.createForBerth("second", "cpu=7 memory=1Gi")
	c.awaitUnschedulable("wide", "0/1 nodes")
	c.awaitUnschedulable("second", "0/1 nodes")

	late := smallNode(t)
	late.publishesAfter = 5 * time.Second
	c.addNode("late", late)
	expect.NoError(t, want("its node", c.awaitRunning("second").Spec.NodeName, "late"))
	c.awaitUnschedulable("wide", "0/2 nodes")
	c.expectNoRefusal()
}

func TestAGateThatTheAPIServerLacksCanStillBeSet(t *testing.T) {
	c := startCluster(t)
	c.addNode("node", smallNode(t))
	c.startScheduler(schedulerConfig{flags: []string{"--feature-gates=DRADeviceTaintRules=false"}})
	c.create(newPod("pod", twoCPUs))
	c.awaitRunning("pod")
}

func TestAnAPIServerThatIsTooOldEndsTheScheduler(t *testing.T) {
	if *schedulerPath == "" {
		t.Skip("it needs -scheduler; see make test-scheduler")
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(version.Info{Major: "1", Minor: "33+"}) // the client notices
	}))
	defer server.Close()
	ctx, cancel := context.WithTimeout(t.Context(), waitBudget)
	defer cancel()
	out, err := exec.CommandContext(ctx, *schedulerPath, "--master", server.URL, "--secure-port=0").CombinedOutput()
	said := strings.Contains(string(out), "needs Kubernetes 1.34 or later, and the API server is 1.33")
	expect.NoError(t, want(fmt.Sprintf("it has failed (%v), and said why in %q", err, tail(out)), err != nil && said, true))
}

func TestABindIsTriedAgainWithinItsCycle(t *testing.T) {
	c := startCluster(t)
	c.addNode("node", smallNode(t))
	c.awaitPublished()
	var binds atomic.Int32
	s := c.startScheduler(schedulerConfig{bind: func(w http.ResponseWriter, r *http.Request, api http.Handler) {
		switch binds.Add(1) {
		case 1:
			http.Error(w, "as the test wants", http.StatusInternalServerError)
		case 2:
			http.Error(w, "as the test wants", http.StatusServiceUnavailable)
		default:
			api.ServeHTTP(w, r)
		}
	}})
	c.create(newPod("pod", twoCPUs))
	c.awaitRunning("pod")
	_, err := s.metric(t.Context(), `scheduler_schedule_attempts_total{profile="default-scheduler",result="error"}`)
	expect.NoError(t, want("the failed cycles", strings.Contains(fmt.Sprint(err), "there is no series"), true))
}

// An autoscaler simulates with the stock plugins, and so adds no node for such a pod.
func TestTheStockPluginsPassAPodThatBerthHoldsBack(t *testing.T) {
	c := startCluster(t)
	c.addNode("node", smallNode(t))
	c.awaitPublished()
	s := c.startScheduler(schedulerConfig{})
	c.create(newPod("wide", "cpu=10 memory=1Gi"))
	c.awaitUnschedulable("wide", "refused by Berth")
	s.kill()
	c.startScheduler(schedulerConfig{profile: withoutBerth})
	c.awaitPod("wide", func(pod *v1.Pod) error { return want("its node", pod.Spec.NodeName, "node") })
}
