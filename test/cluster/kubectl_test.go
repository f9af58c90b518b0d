package cluster

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testslice"
	"github.com/berth/berth/topology"
)

var (
	kubectlPath = flag.String("kubectl", "", "kubectl")
	pluginPath  = flag.String("kubectl-berth", "", "the kubectl plugin")
)

// A kubectl has the plugin on its path, and one user's credentials.
type kubectl struct {
	t          testing.TB
	kubeconfig string
}

func newKubectl(t testing.TB, credentials *rest.Config) kubectl {
	t.Helper()
	if *pluginPath == "" {
		t.Skip("it needs -kubectl and -kubectl-berth; see make test-scheduler")
	}
	k := kubectl{t, filepath.Join(t.TempDir(), "kubeconfig")}
	writeKubeconfig(t, credentials, k.kubeconfig)
	return k
}

func (c *controlPlane) kubectlWithoutRights() kubectl {
	credentials := rest.CopyConfig(c.admin)
	credentials.BearerToken = c.readersToken
	return newKubectl(c.t, credentials)
}

// kubectlForReading gets its rights by the command that the plugin suggests. The test fails if it asks for a write.
func (c *controlPlane) kubectlForReading() kubectl {
	c.t.Helper()
	reader := c.kubectlWithoutRights()
	advice := regexp.MustCompile(`kubectl (create clusterrolebinding .*)`).FindStringSubmatch(reader.berth(1, "top"))
	if advice == nil {
		c.t.Fatal("a user without rights is not told how to get them")
	}
	newKubectl(c.t, c.admin).run(0, strings.Fields(strings.ReplaceAll(advice[1], "NAME", "reader"))...)
	eventually(c.t, func() error {
		out, _, _ := reader.try("berth", "explain", "none")
		return want("the right is missing", strings.Contains(out, "forbidden"), false)
	})
	c.t.Cleanup(c.expectOnlyReads)
	return reader
}

func (c *controlPlane) expectOnlyReads() {
	log, err := os.ReadFile(c.auditLog)
	expect.NoError(c.t, err)
	verbs := map[string]int{}
	for line := range bytes.Lines(log) {
		var event struct{ Stage, Verb string }
		expect.NoError(c.t, json.Unmarshal(line, &event))
		if event.Stage == "RequestReceived" {
			verbs[event.Verb]++
		}
	}
	c.t.Logf("the audit log has these requests of the plugin: %v", verbs)
	if len(verbs) != 2 || verbs["get"] == 0 || verbs["list"] == 0 {
		c.t.Errorf("the plugin has used the verbs %v, and not just get and list", verbs)
	}
}

// try returns both outputs together, the standard output alone, and the exit status.
func (k kubectl) try(args ...string) (all string, stdout []byte, status int) {
	k.t.Helper()
	cmd := exec.CommandContext(k.t.Context(), *kubectlPath, args...)
	cmd.Env = []string{"KUBECONFIG=" + k.kubeconfig, "PATH=" + filepath.Dir(*pluginPath), "HOME=" + filepath.Dir(k.kubeconfig)}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if !errors.As(err, new(*exec.ExitError)) {
		expect.NoError(k.t, err)
	}
	return string(stdout) + stderr.String(), stdout, cmd.ProcessState.ExitCode()
}

func (k kubectl) run(status int, args ...string) string {
	k.t.Helper()
	out, _, got := k.try(args...)
	if got != status {
		k.t.Fatalf("kubectl %v exits %d, want %d:\n%s", args, got, status, out)
	}
	return out
}

func (k kubectl) berth(status int, args ...string) string {
	k.t.Helper()
	return k.run(status, append([]string{"berth"}, args...)...)
}

// says ignores how much space is between the words.
func (k kubectl) says(status int, command string, parts ...string) {
	k.t.Helper()
	out := k.berth(status, strings.Fields(command)...)
	k.t.Logf("$ kubectl berth %s\n%s", command, out)
	if strings.ContainsAny(out, "\x1b\u202e") {
		k.t.Errorf("%s: a terminal would obey %q", command, out)
	}
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(out), " "), part) {
			k.t.Errorf("%s: %q is missing", command, part)
		}
	}
}

// awaitViews returns once each node's view has just the pods that have been bound there.
func (c *cluster) awaitViews() {
	c.t.Helper()
	eventually(c.t, func() error {
		pods, err := c.pods.List(c.t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		bound := map[string]int{}
		for _, pod := range pods.Items {
			bound[pod.Spec.NodeName]++
		}
		for name, n := range c.nodes {
			err = errors.Join(err, want("the pods on "+name, n.Snapshot().Len(), bound[name]), n.isPublished())
		}
		return err
	})
}

func (n *node) isPublished() error {
	if n.publisher == nil {
		return nil
	}
	t := n.cluster.t
	view, err := n.View().ForScheduling()
	expect.NoError(t, err)
	encoded, err := view.Encode()
	expect.NoError(t, err)
	object, err := n.cluster.objects.Get(t.Context(), n.object.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	isThere := strings.Contains(fmt.Sprint(object.Attributes), base64.StdEncoding.EncodeToString(encoded))
	return want("the view of "+n.object.Name+" is published", isThere, true)
}

// twoByEight has 14 CPUs on NUMA node 0, and 16 on node 1.
var twoByEight = topology.Synthetic{Sockets: 2, CoresPerCache: 8, ThreadsPerCore: 2, MemoryPerNode: 64 << 30}

// startShowCluster has a fragmented node, a tainted one, one with DRA, and one without Berth.
func startShowCluster(t *testing.T) (*cluster, kubectl) {
	t.Helper()
	c := startCluster(t)
	c.startClaimControllers()
	c.addDeviceClasses()
	c.addTemplate("gpus", testslice.Asking(testslice.GPUDriver, 2))
	strict := func() nodeConfig {
		config := nodeConfig{Config: followingHints(t, twoByEight), gpus: 4}
		config.Alignment.Policy = topology.PolicySingleNUMANode
		return config
	}
	c.addNode("split", strict())
	tainted := strict()
	tainted.taints = []v1.Taint{{Key: "team", Value: "a", Effect: v1.TaintEffectNoSchedule}}
	c.addNode("tainted", tainted)
	dra := strict()
	dra.gpus = 0
	dra.Machine.PCI = gpuBoard.PCI()
	dra.Classes = strictByDefault(topology.PolicySingleNUMANode)
	c.addNode("dra", dra).publishSlices(gpuBoard.GPUs("dra"))
	c.addNode("plain", nodeConfig{Config: testnode.Config(t, testnode.Small), unpublished: true, taints: tainted.taints})
	c.awaitPublished()
	c.startScheduler(schedulerConfig{})
	c.run("split", newPod("cpus", "cpu=14 memory=1Gi"))
	c.run("split", newPod("gpu", "cpu=4 memory=8Gi "+gpu+"=1"))
	c.run("split", newPod("shared", "burstable cpu=2 memory=1Gi"))
	c.create(usingTemplates(newPod("claiming", "cpu=12 memory=4Gi"), "gpus"))
	c.awaitRunning("claiming")
	c.awaitViews()
	return c, c.kubectlForReading()
}

func TestKubectlBerthShowsAndExplains(t *testing.T) {
	t.Parallel()
	c, k := startShowCluster(t)
	k.says(0, "top",
		"dra 2|16 59|64 2|4 16/64/4 0 usable",
		"split 0|12 62|56 2|1 10/56/1 2 usable",
		"tainted 14|16 63|64 2|2 16/64/2* 0 usable",
		"plain (14) (63) (0) - 0 missing")
	k.says(0, "top --cpus-per-gpu 8 -l kubernetes.io/hostname=dra", "16/64/4 4 usable")
	k.says(0, "top split", "example.com/gpu B. 1 of 2 free", "B default/gpu", "leave 10 CPUs")
	k.says(0, "top dra", "gpu.nvidia.com AA.. 2 of 4 free", "A default/claiming")
	k.says(0, "top -o json", `"strandedGPUs": 2`)
	k.says(1, "top absent", `no node "absent"`)

	k.says(0, "explain gpu", "is Running, on node split. It is aligned", "example.com/gpu 1 gpu2")
	k.says(0, "explain default/claiming", "It is aligned", "gpu.nvidia.com 0 gpu-0,gpu-1")
	k.says(0, "explain pod/shared", "no CPUs, memory or devices of its own")
	k.says(1, "explain absent", "not found in the namespace default")

	c.create(newPod("two", "cpu=2 memory=1Gi "+gpu+"=2"))
	c.awaitUnschedulable("two", "refused by Berth")
	k.says(0, "explain two", "no node can take it", "plain and tainted: the pod does not tolerate the taint team=a", "dra: Insufficient example.com/gpu",
		"nearest node is split", "deleting or moving default/gpu", "a request for 1 of example.com/gpu", "the topology policy best-effort",
		"next is tainted", "a toleration of team=a:NoSchedule")

	c.create(usingTemplates(newPod("unmade", "cpu=1 memory=1Gi"), "absent"))
	k.says(0, "explain unmade", "ResourceClaim not created yet")
	orphan := newPod("orphan", "cpu=1 memory=1Gi")
	orphan.Spec.SchedulerName = "nobody"
	c.create(orphan)
	k.says(0, "explain orphan", "room for it now on dra and split", "Its scheduler, nobody, has said nothing")

	const status = `{"status": {"reason": "Odd", "message": "a\u001b[2Jb\u202e"}}`
	_, err := c.pods.Patch(t.Context(), "shared", types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status")
	expect.NoError(t, err)
	k.says(0, "explain shared", `Odd: a\x1b[2Jb\u202e`)
}

func TestKubectlBerthPlansBesideTheClustersPods(t *testing.T) {
	t.Parallel()
	_, k := startShowCluster(t)
	plan := func(replicas int, spec string) string {
		const form = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: %d, template: {spec: {%s}}}}`
		return "plan -f " + write(t, "a.yaml", fmt.Sprintf(form, replicas, spec))
	}
	const withGPUs = "containers: [{name: a, resources: {limits: {cpu: 4, memory: 1Gi, " + gpu + ": 2}}}]"
	k.says(1, plan(3, withGPUs), "0 of 3 pods fit", "split: refused by Berth", "--like NODE")
	k.says(0, plan(3, withGPUs)+" --like split", "All pods fit with 2 more nodes like split")
	k.says(0, plan(2, withGPUs+", tolerations: [{operator: Exists}]"), "default a 2/2 2 0 1", "in the cluster as it is")
	lenient := write(t, "kubelet.yaml", `{cpuManagerPolicy: static, reservedSystemCPUs: "0,16", topologyManagerPolicy: best-effort}`)
	k.says(1, plan(1, withGPUs)+" --with-config "+lenient, "as above 0/1", "kubelet.yaml 1/1")

	const withClaim = "resourceClaims: [{name: g, resourceClaimTemplateName: gpus}], " +
		"containers: [{name: a, resources: {claims: [{name: g}], limits: {cpu: 6, memory: 1Gi}}}]"
	k.says(1, plan(3, withClaim)+" --pods", "default a 2/3 2 0 1", "gpu.nvidia.com=gpu-4,gpu-5")
	k.says(0, plan(7, withClaim)+" --like dra", "default a 7/7 7 0 3", "2 more nodes")

	k.says(1, plan(1, "volumes: [{name: v, persistentVolumeClaim: {claimName: v}}], containers: [{name: a}]"), `"v" not found`)
}

func TestKubectlBerthSaysWhatToDoWithoutViews(t *testing.T) {
	t.Parallel()
	c := startClusterWithoutCRD(t)
	c.addNode("node", nodeConfig{Config: testnode.Config(t, testnode.Small), unpublished: true})
	k := c.kubectlForReading()
	k.says(1, "top", "--set scheduler.enabled=true")
	c.create(newPod("huge", "cpu=100 memory=1Gi"))
	k.says(0, "explain huge", "--set scheduler.enabled=true", "cpu: 100 requested, and the node has only 14")
}
