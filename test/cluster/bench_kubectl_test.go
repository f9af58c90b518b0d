package cluster

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/nrt"
	"github.com/berth/berth/internal/testing/expect"
)

const (
	topNodes = 5000
	// The nodes are copies of so many real ones, each with its pods.
	topOriginals, topPodsPerNode = 10, 6
)

// median runs a command three times.
func median(b *testing.B, k kubectl, args ...string) time.Duration {
	b.Helper()
	var times []time.Duration
	for range 3 {
		start := time.Now()
		k.run(0, args...)
		times = append(times, time.Since(start).Round(10*time.Millisecond))
	}
	slices.Sort(times)
	return times[1]
}

func BenchmarkKubectlTop(b *testing.B) {
	c := startCluster(b)
	random := rand.New(rand.NewPCG(*seed, 0))
	for i := range topOriginals {
		name := fmt.Sprint("node-", i)
		c.addNode(name, nodeConfig{Config: followingHints(b, largeShape), gpus: 8})
		for j := range topPodsPerNode {
			c.run(name, newPod(fmt.Sprint(name, "-", j), fmt.Sprintf("cpu=%d memory=8Gi %s=1", 1+random.IntN(16), gpu)))
		}
	}
	c.awaitViews()
	c.copyNodes(topNodes)
	k := newKubectl(b, c.admin)
	expect.Equal(b, strings.Count(k.berth(0, "top"), "usable"), topNodes)
	get := median(b, k, "get", "-A", "nodes,noderesourcetopologies,pods,resourceslices,resourceclaims")
	top := median(b, k, "berth", "top")
	fmt.Printf("\n| top, %d nodes | %v | kubectl get: %v | %.1fx |\n", topNodes, top, get, top.Seconds()/get.Seconds())
}

// copyNodes adds objects without anything behind them, until the cluster has so many nodes.
func (c *cluster) copyNodes(count int) {
	ctx := c.t.Context()
	pods, err := c.pods.List(ctx, metav1.ListOptions{})
	expect.NoError(c.t, err)
	objects, err := c.objects.List(ctx, metav1.ListOptions{})
	expect.NoError(c.t, err)
	var group errgroup.Group
	group.SetLimit(16)
	for i := len(objects.Items); i < count; i++ {
		group.Go(func() error {
			return c.copyNode(&objects.Items[i%len(objects.Items)], pods.Items, fmt.Sprint("copy-", i))
		})
	}
	expect.NoError(c.t, group.Wait())
}

func (c *cluster) copyNode(object *v1alpha2.NodeResourceTopology, pods []v1.Pod, name string) error {
	ctx := c.t.Context()
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelHostname: name}}
	node := &v1.Node{ObjectMeta: meta, Status: c.nodes[object.Name].object.Status}
	if _, err := c.client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
		return err
	}
	for _, original := range pods {
		if original.Spec.NodeName != object.Name {
			continue
		}
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name + "-" + original.Name}, Spec: original.Spec}
		pod.Spec.NodeName = name
		if _, err := c.pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	isFingerprint := func(a v1alpha2.AttributeInfo) bool { return a.Name == nrt.Fingerprint }
	copied := &v1alpha2.NodeResourceTopology{ObjectMeta: meta, Zones: object.Zones}
	copied.Attributes = slices.DeleteFunc(slices.Clone(object.Attributes), isFingerprint)
	_, err := c.objects.Create(ctx, copied, metav1.CreateOptions{})
	return err
}

// BenchmarkKubectlPlan has the same mix of sizes in each plan.
func BenchmarkKubectlPlan(b *testing.B) {
	const (
		machine  = "{sockets: 2, coresPerCache: 32, threadsPerCore: 2, memoryPerNode: 256Gi, devices: {" + gpu + ": {perNode: 4}}}"
		nodes    = 1000
		sizes    = 20
		workload = "---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: w%d}, spec: {replicas: %d, template: " +
			"{metadata: {labels: {app: w%[1]d}}, spec: {containers: [{name: a, resources: {limits: {cpu: %[3]d, memory: 8Gi, %s: %d}}}]}}}}\n"
	)
	manifest := func(pods int) string {
		var text strings.Builder
		for i := range sizes {
			fmt.Fprintf(&text, workload, i, pods/sizes, 1+i*7%16, gpu, i%2)
		}
		return write(b, "pods.yaml", text.String())
	}
	c := startCluster(b)
	c.addNode("node", nodeConfig{Config: followingHints(b, largeShape), gpus: 8})
	c.awaitViews()
	c.copyNodes(nodes)
	k := newKubectl(b, c.admin)
	fmt.Println()
	for _, target := range [][]string{{"new nodes", "--machine", write(b, "machine.yaml", machine)}, {fmt.Sprint(nodes, " nodes")}} {
		plan := func(pods int) time.Duration {
			return median(b, k, append([]string{"berth", "plan", "-f", manifest(pods)}, target[1:]...)...)
		}
		small, large := plan(1000), plan(10_000)
		fmt.Printf("| plan, 10,000 pods on %s | %v | 1,000 pods: %v | %.1fx |\n", target[0], large, small, large.Seconds()/small.Seconds())
	}
}
