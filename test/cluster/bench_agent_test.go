package cluster

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/prometheus/procfs"
	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/testing/baresync"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

const (
	runningContainers = 250
	// Every tenth of those is pinned.
	pinnedShare = 10
	sharedPod   = "burstable cpu=100m"
	idleTime    = 30 * time.Second
)

var (
	agentPath = flag.String("agent", "", "a static berth-agent")
	creations = flag.Int("creations", 300, "how many pods of each kind BenchmarkAgent times")
)

// An agentBench has the agent in a root folder of its own, with the files that its pod would see.
type agentBench struct {
	*controlPlane
	b           *testing.B
	root        string
	agent       *process
	kubelet     *podList
	nri, echoed *nriRuntime
	disk        *baresync.File
}

func (a *agentBench) write(file, text string) {
	path := filepath.Join(a.root, file)
	expect.NoError(a.b, errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, []byte(text), 0o700)))
}

func startAgentBench(b *testing.B) *agentBench {
	if *agentPath == "" {
		b.Skip("it needs -agent; see make bench-agent")
	}
	a := &agentBench{controlPlane: startControlPlane(b), b: b, root: testnode.ShortDir(b)}
	a.installCRD()
	node, err := a.client.CoreV1().Nodes().Create(b.Context(), &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}, metav1.CreateOptions{})
	expect.NoError(b, err)
	machine, err := topology.Synthetic{Sockets: 2, CoresPerCache: 32, ThreadsPerCore: 2, MemoryPerNode: 256 << 30}.Build()
	expect.NoError(b, err)
	expect.NoError(b, os.CopyFS(a.root, testnode.Sysfs(machine)))
	program, err := os.ReadFile(*agentPath)
	expect.NoError(b, err)
	a.write("berth-agent", string(program))
	a.write("sys/fs/cgroup/cgroup.controllers", "cpu cpuset")
	a.write("pool.json", `{"followHints": true}`)
	a.write("run/berth/.keep", "")
	writeKubeconfig(b, a.as("berth-agent", node), filepath.Join(a.root, "kubeconfig"))

	a.kubelet = startPodList(b, filepath.Join(a.root, "var/lib/kubelet/pod-resources/kubelet.sock"))
	a.nri = startNRI(b, filepath.Join(a.root, "nri.sock"))
	a.echoed = startNRI(b, filepath.Join(a.root, "echo.sock"))
	a.agent = start(b, "env", "GOMAXPROCS=4", "GOGC=", "GOMEMLIMIT=", "unshare", "--map-root-user", "--root", a.root, "/berth-agent",
		"--node-name=node", "--kubeconfig=/kubeconfig", "--pool-config=/pool.json", "--nri-socket=/nri.sock", "--publish",
		"--address=127.0.0.1:"+freePort(b))
	start(b, "env", "GOMAXPROCS=4", "GOGC=", echoVariable+"="+filepath.Join(a.root, "echo.sock"), os.Args[0])
	a.nri.awaitPlugin(b)
	a.echoed.awaitPlugin(b)
	a.disk, err = baresync.Create(a.root)
	expect.NoError(b, err)
	b.Cleanup(func() { expect.NoError(b, a.disk.Close()) })
	return a
}

// bind gives the node a pod of an ordinary size, as the scheduler and the kubelet would.
func (a *agentBench) bind(name, description string) (*api.PodSandbox, *api.Container) {
	pod := newPod(name, description)
	pod.Spec.NodeName = "node"
	for i := range 30 {
		variable := v1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: strings.Repeat("x", 40)}
		pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, variable)
	}
	pod, err := a.client.CoreV1().Pods(v1.NamespaceDefault).Create(a.b.Context(), pod, metav1.CreateOptions{})
	expect.NoError(a.b, err)
	a.kubelet.names.Store(name, true)
	sandbox, c := describeToNRI(pod, description == twoCPUs)
	a.write("sys/fs/cgroup"+sandbox.GetLinux().GetCgroupParent()+"/cpu.max", "200000")
	return sandbox, c
}

func (a *agentBench) remove(pod *api.PodSandbox, c *api.Container) {
	ctx := a.b.Context()
	_, err := a.nri.StopContainer(ctx, &api.StopContainerRequest{Pod: pod, Container: c})
	expect.NoError(a.b, errors.Join(err, a.nri.StopPodSandbox(ctx, &api.StopPodSandboxRequest{Pod: pod})))
	a.kubelet.names.Delete(pod.GetName())
	expect.NoError(a.b, a.client.CoreV1().Pods(v1.NamespaceDefault).Delete(ctx, pod.GetName(), *metav1.NewDeleteOptions(0)))
}

// timeCreation returns the agent's time, and that of the plugin that only echoes its reply, with a sync for a pinned pod.
func (a *agentBench) timeCreation(name, description string) (agent, yardstick time.Duration) {
	pod, c := a.bind(name, description)
	started := &api.PostStartContainerRequest{Pod: pod, Container: c}
	a.nri.awaitQuiet()
	reply, agent := a.nri.create(a.b, pod, proto.CloneOf(c))
	isPinned := reply.GetAdjust().GetLinux().GetResources().GetCpu().GetQuota().GetValue() < 0
	expect.NoError(a.b, errors.Join(want("it is pinned", isPinned, description == twoCPUs), a.nri.PostStartContainer(a.b.Context(), started)))

	data, err := proto.Marshal(reply)
	expect.NoError(a.b, err)
	a.write("echo.sock.reply", string(data))
	expect.NoError(a.b, a.echoed.PostStartContainer(a.b.Context(), started))
	a.nri.awaitQuiet()
	_, yardstick = a.echoed.create(a.b, pod, proto.CloneOf(c))
	if isPinned {
		began := time.Now()
		expect.NoError(a.b, a.disk.Overwrite())
		yardstick += time.Since(began)
	}
	a.remove(pod, c)
	return agent, yardstick
}

func (a *agentBench) usage() (cpu time.Duration, peakMiB float64) {
	proc, err := procfs.NewProc(a.agent.Process.Pid)
	expect.NoError(a.b, err)
	stat, statErr := proc.Stat()
	status, statusErr := proc.NewStatus()
	expect.NoError(a.b, errors.Join(statErr, statusErr))
	return time.Duration(stat.CPUTime() * float64(time.Second)), float64(status.VmHWM) / (1 << 20)
}

func (a *agentBench) measure(kind, description string) (rows string) {
	var agent, yardstick []time.Duration
	before, _ := a.usage()
	for i := range *creations {
		own, other := a.timeCreation(fmt.Sprint(kind, "-", i), description)
		agent = append(agent, own)
		yardstick = append(yardstick, other)
	}
	after, _ := a.usage()
	slices.Sort(agent)
	slices.Sort(yardstick)
	for _, percentile := range []int{50, 99} {
		at := (len(agent)*percentile - 1) / 100
		rows += fmt.Sprintf("| %s | p%d | %v | %v | %.1fx |\n", kind, percentile,
			agent[at].Round(time.Microsecond), yardstick[at].Round(time.Microsecond), float64(agent[at])/float64(yardstick[at]))
	}
	return rows + fmt.Sprintf("| %s | processor time for a pod's life | %v | | |\n", kind, (after-before)/time.Duration(*creations))
}

func BenchmarkAgent(b *testing.B) {
	a := startAgentBench(b)
	for i := range runningContainers {
		description := sharedPod
		if i < runningContainers/pinnedShare {
			description = twoCPUs
		}
		pod, c := a.bind(fmt.Sprint("running-", i), description)
		a.nri.create(b, pod, proto.CloneOf(c))
		expect.NoError(b, a.nri.PostStartContainer(b.Context(), &api.PostStartContainerRequest{Pod: pod, Container: c}))
	}
	table := "\n| pod | | the agent | yardstick | ratio |\n|---|---|---|---|---|\n"
	table += a.measure("shared", sharedPod) + a.measure("pinned", twoCPUs)
	before, _ := a.usage()
	time.Sleep(idleTime)
	after, peak := a.usage()
	b.Logf("%sidle: %.1f millicores; peak resident memory: %.1f MiB", table, 1000*float64(after-before)/float64(idleTime), peak)
}
