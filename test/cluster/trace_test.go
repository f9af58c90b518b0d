package cluster

import (
	"encoding/csv"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/topology"
)

var (
	traceDir   = flag.String("openb", "", "the folder with the openb trace's CSV files")
	traceNodes = flag.Int("openb-nodes", 200, "how many of its nodes to take")
	peerPath   = flag.String("peer", "", "the scheduler of scheduler-plugins")
)

const (
	arrivalInterval = 25 * time.Millisecond
	// A run ends when no pod has been bound for so long. Each pending pod is tried again twice in that time.
	quietTime  = 70 * time.Second
	retryOften = "--pod-max-in-unschedulable-pods-duration=5s"
)

func peerProfile(args string) string {
	return `
  plugins: {multiPoint: {enabled: [{name: NodeResourceTopologyMatch}]}}
  pluginConfig: [{name: NodeResourceTopologyMatch, args: {` + args + `}}]`
}

// A size is that of a node or a pod in the trace.
type size struct{ milliCPUs, mebibytes, gpus int }

func readSizes(t testing.TB, name, gpuColumn string) (sizes []size) {
	t.Helper()
	file, err := os.Open(filepath.Join(*traceDir, name))
	expect.NoError(t, err)
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	expect.NoError(t, err)
	for _, row := range rows[min(1, len(rows)):] {
		number := func(column string) int {
			at := slices.Index(rows[0], column)
			if at < 0 {
				t.Fatalf("%s has no column %s", name, column)
			}
			value, err := strconv.Atoi(row[at])
			expect.NoError(t, err)
			return value
		}
		sizes = append(sizes, size{number("cpu_milli"), number("memory_mib"), number(gpuColumn)})
	}
	if !slices.ContainsFunc(sizes, func(s size) bool { return s.gpus > 0 }) {
		t.Fatalf("%s has no row with a GPU", name)
	}
	return sizes
}

// sampleTrace draws pods until they ask for all the nodes' GPUs.
func sampleTrace(t testing.TB) (nodes, pods []size, gpus int) {
	t.Helper()
	random := rand.New(rand.NewPCG(*seed, 0))
	nodes = readSizes(t, "openb_node_list_gpu_node.csv", "gpu")
	random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	nodes = nodes[:min(*traceNodes, len(nodes))]
	for _, node := range nodes {
		gpus += node.gpus
	}
	all := readSizes(t, "openb_pod_list_default.csv", "num_gpu")
	for asked := 0; asked < gpus; asked += pods[len(pods)-1].gpus {
		pods = append(pods, all[random.IntN(len(all))])
	}
	return nodes, pods, gpus
}

// BenchmarkTrace gives each scheduler the same pods in the same order. None ends, and a refused one is not replaced.
func BenchmarkTrace(b *testing.B) {
	if *traceDir == "" || *peerPath == "" {
		b.Skip("it needs -openb and -peer")
	}
	nodes, pods, gpus := sampleTrace(b)
	table := fmt.Sprintf("\n%d nodes, %d GPUs, %d pods\n\n", len(nodes), gpus, len(pods)) +
		"| scheduler | GPUs given out | pods running | bound and refused | left pending |\n|---|---|---|---|---|\n"
	withCache := peerProfile("cacheResyncPeriodSeconds: 5, cache: {informerMode: Shared}")
	for _, contender := range []struct {
		name   string
		config schedulerConfig
	}{
		{"default", schedulerConfig{profile: withoutBerth}},
		{"NodeResourceTopologyMatch", schedulerConfig{program: *peerPath, profile: peerProfile("")}},
		{"NodeResourceTopologyMatch with its cache", schedulerConfig{program: *peerPath, profile: withCache}},
		{"berth-scheduler", schedulerConfig{}},
	} {
		b.Run(contender.name, func(b *testing.B) {
			given, phases := replay(b, contender.config, nodes, pods)
			percent := 100 * float64(given) / float64(gpus)
			table += fmt.Sprintf("| %s | %d (%.1f%%) | %d | %d | %d |\n",
				contender.name, given, percent, phases[v1.PodRunning], phases[v1.PodFailed], phases[v1.PodPending])
		})
	}
	fmt.Println(table)
}

// replay has two equal NUMA nodes in each machine. Its pods are Guaranteed, with whole CPUs and whole GPUs.
func replay(b *testing.B, config schedulerConfig, nodes, pods []size) (gpus int, phases map[v1.PodPhase]int) {
	b.Helper()
	c := startCluster(b)
	for i, node := range nodes {
		shape := topology.Synthetic{
			Sockets:        2,
			CoresPerCache:  node.milliCPUs / 1000 / 4,
			ThreadsPerCore: 2,
			MemoryPerNode:  int64(node.mebibytes) << 20 / 2,
		}
		c.addNode(fmt.Sprint("node-", i), nodeConfig{Config: followingHints(b, shape), gpus: node.gpus})
	}
	c.awaitPublished()
	config.flags = []string{retryOften}
	s := c.startScheduler(config)
	eventually(b, func() error {
		_, err := s.metric(b.Context(), "process_cpu_seconds_total")
		return err
	})
	for i, pod := range pods {
		cpus := max((pod.milliCPUs+999)/1000, 1)
		container := fmt.Sprintf("cpu=%d memory=%dMi", cpus, max(pod.mebibytes, 1))
		if pod.gpus > 0 {
			container += fmt.Sprintf(" %s=%d", gpu, pod.gpus)
		}
		c.create(newPod(fmt.Sprint("pod-", i), container))
		time.Sleep(arrivalInterval)
	}
	for last := time.Now(); time.Since(last) < quietTime; time.Sleep(time.Second) {
		c.count(func(t *tally) { last = t.lastBind })
	}

	list, err := c.pods.List(b.Context(), metav1.ListOptions{})
	expect.NoError(b, err)
	phases = map[v1.PodPhase]int{}
	for _, pod := range list.Items {
		phases[pod.Status.Phase]++
	}
	for _, n := range c.nodes {
		pool, _ := n.Snapshot().Usage().Pool(gpu)
		gpus += pool.Held.Len()
	}
	return gpus, phases
}
