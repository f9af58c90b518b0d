package cluster

// This file replays the openb trace under each scheduler. It measures placements, and no speed.

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testslice"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

var (
	peerPath   = flag.String("peer", "", "the scheduler of scheduler-plugins")
	resultsDir = flag.String("results", "", "a folder that keeps each run's result, so that an interrupted replay can go on")
)

const (
	traceSeeds      = 5
	arrivalInterval = 25 * time.Millisecond
	// A run ends when no pod has been bound for so long. Each pending pod is tried again twice in that time.
	quietTime  = 70 * time.Second
	retryOften = "--pod-max-in-unschedulable-pods-duration=5s"
)

// arriving lets one run at a time get and bind its pods. The others wait for their turn, or for their quiet time to end.
var arriving sync.Mutex

// A traceCase has two equal NUMA nodes in each machine, and pinned memory. Its pods are Guaranteed, with whole GPUs.
type traceCase struct {
	name, podList       string
	policy              topology.Policy
	withDRA, wholeCores bool
}

var traceCases = []traceCase{
	{name: "plugin", podList: "openb_pod_list_default.csv", policy: topology.PolicySingleNUMANode},
	{name: "DRA", podList: "openb_pod_list_default.csv", policy: topology.PolicySingleNUMANode, withDRA: true},
	{name: "multigpu50", podList: "openb_pod_list_multigpu50.csv", policy: topology.PolicyRestricted, wholeCores: true},
}

type contender struct {
	name   string
	config schedulerConfig
}

// peerProfile has its cache on. Without that, it reads every node's object from the API server for each pod.
const peerProfile = `
  plugins: {multiPoint: {enabled: [{name: NodeResourceTopologyMatch}]}}
  pluginConfig: [{name: NodeResourceTopologyMatch, args: {cacheResyncPeriodSeconds: 5, cache: {informerMode: Shared}}}]`

func contenders() []contender {
	return []contender{
		{"default", schedulerConfig{profile: withoutBerth}},
		{"NodeResourceTopologyMatch", schedulerConfig{program: *peerPath, profile: peerProfile}},
		{"berth-scheduler", schedulerConfig{}},
	}
}

// A traceResult is that of one run.
type traceResult struct {
	GPUs int `json:"gpus"`
	// Given are the GPUs of the pods that run aligned.
	Given   int `json:"given"`
	Refused int `json:"refused"`
}

func resultFile(tc traceCase, c contender, seed uint64) string {
	return filepath.Join(*resultsDir, fmt.Sprintf("%s-%s-%d.json", tc.name, c.name, seed))
}

// TestTrace gives each scheduler the same pods in the same order. None ends, and a refused one is not replaced.
func TestTrace(t *testing.T) {
	if *traceDir == "" || *peerPath == "" || *resultsDir == "" {
		t.Skip("it needs -openb, -peer and -results")
	}
	expect.NoError(t, os.MkdirAll(*resultsDir, 0o750))
	t.Cleanup(func() { reportTrace(t) })
	for _, tc := range traceCases {
		for _, c := range contenders() {
			for seed := uint64(1); seed <= traceSeeds; seed++ {
				file := resultFile(tc, c, seed)
				if _, err := os.Stat(file); err == nil {
					continue
				}
				t.Run(filepath.Base(file), func(t *testing.T) {
					t.Parallel()
					text, err := json.Marshal(tc.replay(t, c.config, sampleTrace(t, tc.podList, seed)))
					if !t.Failed() {
						expect.NoError(t, errors.Join(err, os.WriteFile(file, text, 0o600)))
					}
				})
			}
		}
	}
}

func reportTrace(t *testing.T) {
	fmt.Println("\n| case | scheduler | GPUs given to aligned pods | of the GPUs | pods refused | GPUs by seed |")
	fmt.Println("|---|---|---|---|---|---|")
	for _, tc := range traceCases {
		for _, c := range contenders() {
			var given, refused []int
			var gpus int
			for seed := uint64(1); seed <= traceSeeds; seed++ {
				var result traceResult
				text, err := os.ReadFile(resultFile(tc, c, seed))
				if err := errors.Join(err, json.Unmarshal(text, &result)); err != nil {
					t.Errorf("a run has no result: %v", err)
					return
				}
				given = append(given, result.Given)
				refused = append(refused, result.Refused)
				gpus += result.GPUs
			}
			fmt.Printf("| %s | %s | %s | %.1f%% | %s | %v |\n",
				tc.name, c.name, meanAndRange(given), 100*sum(given)/float64(gpus), meanAndRange(refused), given)
			if c.name == "berth-scheduler" && sum(refused) > 0 {
				t.Errorf("%s: nodes have refused pods from %s", tc.name, c.name)
			}
		}
	}
}

func sum(values []int) (total float64) {
	for _, value := range values {
		total += float64(value)
	}
	return total
}

func meanAndRange(values []int) string {
	return fmt.Sprintf("%.1f (%d to %d)", sum(values)/float64(len(values)), slices.Min(values), slices.Max(values))
}

func (tc traceCase) replay(t *testing.T, config schedulerConfig, s sample) traceResult {
	t.Helper()
	c := startCluster(t)
	var given atomic.Int64
	c.admitted = func(a admission) { given.Add(int64(alignedGPUs(a))) }
	if tc.withDRA {
		c.addDeviceClasses()
		c.startClaimControllers() // they free the claim of a refused pod
	}
	for i, node := range s.nodes {
		tc.addNode(c, fmt.Sprint("node-", i), node)
	}
	c.awaitPublished()
	config.flags = []string{retryOften}
	running := c.startScheduler(config)
	eventually(t, func() error {
		_, err := running.metric(t.Context(), "process_cpu_seconds_total")
		return err
	})
	tc.createPods(c, s.pods)
	c.awaitNoBindFor(quietTime)
	result := traceResult{GPUs: s.gpus, Given: int(given.Load())}
	c.count(func(t *tally) { result.Refused = len(t.refusals) })
	return result
}

func (tc traceCase) addNode(c *cluster, name string, node size) {
	shape := topology.Synthetic{
		Sockets:        2,
		CoresPerCache:  node.milliCPUs / 1000 / 4,
		ThreadsPerCore: 2,
		MemoryPerNode:  int64(node.mebibytes) << 20 / 2,
	}
	config := nodeConfig{Config: followingHints(c.t, shape)}
	config.Alignment.Policy = tc.policy
	config.CPU.Options.FullPCPUsOnly = tc.wholeCores
	if !tc.withDRA {
		config.gpus = node.gpus
		c.addNode(name, config)
		return
	}
	board := testslice.Board{NUMANodes: 2, Slots: node.gpus}
	config.Machine.PCI = board.PCI()
	config.Classes = strictByDefault(tc.policy)
	c.addNode(name, config).publishSlices(board.GPUs(name))
}

func (tc traceCase) createPods(c *cluster, pods []size) {
	arriving.Lock()
	defer arriving.Unlock()
	arrivals := time.NewTicker(arrivalInterval)
	defer arrivals.Stop()
	for i, pod := range pods {
		cpus := max((pod.milliCPUs+999)/1000, 1)
		if tc.wholeCores {
			cpus += cpus % 2
		}
		name := fmt.Sprint("pod-", i)
		container := fmt.Sprintf("cpu=%d memory=%dMi", cpus, max(pod.mebibytes, 1))
		switch <-arrivals.C; {
		case pod.gpus == 0:
			c.create(newPod(name, container))
		case tc.withDRA:
			c.createWithClaim(newPod(name, container), pod.gpus)
		default:
			c.create(newPod(name, fmt.Sprintf("%s %s=%d", container, gpu, pod.gpus)))
		}
	}
	c.awaitNoBindFor(time.Second)
}

func (c *cluster) awaitNoBindFor(duration time.Duration) {
	for last := time.Now(); time.Since(last) < duration; time.Sleep(100 * time.Millisecond) {
		c.count(func(t *tally) { last = t.lastBind })
	}
}

func alignedGPUs(a admission) int {
	for _, alignment := range a.grant.Alignments() {
		if alignment.NUMA == planner.NUMAMisaligned {
			return 0
		}
	}
	fromPlugin := a.pod.Spec.Containers[0].Resources.Limits[gpu]
	return len(a.claimed) + int(fromPlugin.Value())
}
