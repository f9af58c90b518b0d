//go:build vm

package guest

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

// A watchedNode has a stock kubelet with static policies, and the observer.
type watchedNode struct {
	kubelet daemon
	pinned  census
	// stranger has the kubelet's port on the loopback.
	stranger stranger
}

// A stranger is a TLS server with a certificate of its own.
type stranger struct{ connections, requests atomic.Int32 }

func (s *stranger) listen(t *testing.T) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:10250")
	expect.NoError(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { s.requests.Add(1) }))
	server.Listener = listener
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			s.connections.Add(1)
		}
	}
	server.StartTLS()
	t.Cleanup(server.Close)
}

func TestObserver(t *testing.T) {
	startContainerd(t)
	loadProbeImage(t)
	loadAgentImage(t)
	startEtcd(t)
	startAPIServer(t)
	defer savePodLogs()
	n := &watchedNode{pinned: census{}}
	n.stranger.listen(t)
	inOrder(t, step{"it starts under its RBAC, and touches nothing", n.deploy},
		step{"it shows the containers' places", n.churn},
		step{"it reports a needless refusal", n.refuse},
		step{"it outlives a restart with another policy", n.restart},
		step{"it reports a pod that is split", n.split},
		step{"it works without /configz, and a stranger gets no credential", n.hideConfigz})
}

// startKubelet has it listen only on the node's own address, as Kubespray does.
func (n *watchedNode) startKubelet(t *testing.T, policy string, flags ...string) {
	t.Helper()
	flags = append(flags, "--kubeconfig", kubeconfig, "--config-dir", "/etc/kubernetes/static",
		"--topology-manager-policy", policy, "--address", "192.0.2.1")
	n.kubelet = startKubelet(t, stock, append(flags, kubeletAuthorization...)...)
}

func kubeletsFiles(t *testing.T) (text string) {
	t.Helper()
	for _, name := range []string{"cpu_manager_state", "memory_manager_state", "pod-resources"} {
		info, err := os.Stat("/var/lib/kubelet/" + name)
		expect.NoError(t, err)
		text += fmt.Sprintln(name, info.ModTime(), info.Size())
	}
	return text
}

func (n *watchedNode) deploy(t *testing.T) {
	n.startKubelet(t, "single-numa-node")
	observer := apply(t, schedulerManifest, "berth-observer")
	n.add(t, "first", small)
	before := kubeletsFiles(t)
	observer.Name = "berth-observer"
	send(t, http.MethodPost, agentPods, observer)
	n.agree(t)
	expectHealthy(t, 2)
	expectFinding(t, "The agent cannot run on this node yet", "the kubelet pins CPUs itself")
	expect.NoError(t, want("the kubelet's files", kubeletsFiles(t), before))

	pid, err := run(t.Context(), "pidof", "berth-agent")
	expect.NoError(t, err)
	root := "/proc/" + strings.TrimSpace(string(pid)) + "/root/var/lib/kubelet/"
	entries, err := os.ReadDir(root)
	expect.NoError(t, errors.Join(err, want("the kubelet's folders that it sees", len(entries), 1)))
	expect.NoError(
		t,
		want("it cannot write there", errors.Is(os.WriteFile(root+"pod-resources/x", nil, 0o600), syscall.EROFS), true),
	)
}

func (n *watchedNode) add(t *testing.T, name, container string) {
	t.Helper()
	createPod(t, probePod(name, container))
	n.pinned[name+".c0"] = atStart(t, name+".c0")
}

func (n *watchedNode) remove(t *testing.T, name string) {
	t.Helper()
	deletePod(t, name)
	delete(n.pinned, name+".c0")
}

// agree waits until the observer has just the pinned pods, and compares with what those see.
func (n *watchedNode) agree(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		out, err := run(t.Context(), "berth", "pods", "--socket", "/run/berth/berth.sock")
		return errors.Join(err, want("pinned containers", strings.Count(string(out), "numa="), len(n.pinned)))
	})
	agreeWithCgroups(t, n.pinned, "unix:///run/berth/berth.sock")
}

// churn leaves 4 CPUs free on node 0, and 2 on node 1.
func (n *watchedNode) churn(t *testing.T) {
	n.add(t, "second", "cpu=6 memory=64Mi")
	n.agree(t)
	awaitPublished(t, "single-numa-node", 4, 2)
}

func awaitFinding(t *testing.T, finding, metric string) {
	t.Helper()
	eventually(t, func() error {
		out, err := run(t.Context(), "berth", "doctor")
		metrics, metricsErr := call(t.Context(), http.MethodGet, "http://127.0.0.1:9476/metrics", nil)
		return errors.Join(err, shows(out, finding), metricsErr, shows(metrics, metric))
	})
}

// The kubelet gives the small container node 0, which alone could hold the large one.
func (n *watchedNode) refuse(t *testing.T) {
	createPod(t, probePod("pair", small, "cpu=4 memory=64Mi"))
	const finding = "default/pair: the kubelet refused it with TopologyAffinityError, and Berth would have admitted it"
	awaitFinding(t, finding, `berth_observed_refusals_total{berth_would_admit="true"} 1`)
	eventually(t, func() error {
		out, err := run(t.Context(), "berth", "explain", "pair")
		return errors.Join(err, shows(out, "the kubelet says", "There was room"))
	})
}

func (n *watchedNode) restart(t *testing.T) {
	n.remove(t, "first")
	n.agree(t)
	n.kubelet.stop(t, syscall.SIGTERM)
	eventually(t, func() error {
		_, err := call(t.Context(), http.MethodGet, "http://127.0.0.1:9476/healthz", nil)
		return want("it misses the kubelet", err != nil, true)
	})
	n.agree(t)
	n.startKubelet(t, "best-effort")
	n.add(t, "third", small)
	n.agree(t)
	awaitPublished(t, "best-effort", 4, 2)
	expectNoRelease(t, "second")
}

func expectNoRelease(t *testing.T, pod string) {
	t.Helper()
	out, err := run(t.Context(), "berth", "history", "--pod", pod)
	expect.NoError(t, errors.Join(err, want("releases of a pod that has stayed", strings.Count(string(out), "release"), 0)))
}

func (n *watchedNode) split(t *testing.T) {
	n.add(t, "wide", "cpu=5 memory=64Mi")
	n.agree(t)
	awaitFinding(t, "default/wide: container c0 is split across NUMA nodes 0-1", `misplaced_pods{kind="split-numa"} 1`)
	awaitEvent(t, "wide", "BerthMisaligned", "split across NUMA nodes")
	for _, command := range [][]string{{"top"}, {"doctor"}, {"history"}, {"explain", "wide"}} {
		out, err := run(t.Context(), "berth", command...)
		expect.NoError(t, err)
		t.Logf("\n%s", out)
	}
}

func (n *watchedNode) hideConfigz(t *testing.T) {
	n.remove(t, "wide")
	awaitGone(t, apiServer+podsPath+"/wide")
	n.kubelet.stop(t, syscall.SIGTERM)
	n.startKubelet(t, "best-effort", "--enable-debugging-handlers=false")
	n.add(t, "fourth", "cpu=1 memory=64Mi") // one CPU is free even if the kubelet has yet to free the wide pod's
	n.agree(t)
	expectNoRelease(t, "second")
	expectFinding(t, "topology policy and options are unknown", "404 Not Found", "the listener's certificate is not in")
	expect.NoError(t, want("the observer has tried the stranger", n.stranger.connections.Load() > 0, true))
	expect.NoError(t, want("the stranger's requests", n.stranger.requests.Load(), 0))
}
