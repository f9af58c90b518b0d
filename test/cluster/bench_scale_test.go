package cluster

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/topology"
)

const (
	scaleNodes  = 1000
	scalePods   = 10_000
	scaleClaims = 2000
	// publishInterval is the publisher's default.
	publishInterval = time.Second
)

// largeShape has 128 CPUs, and room for 110 pods with one each.
var largeShape = topology.Synthetic{
	Sockets: 2, CachesPerNode: 4, CoresPerCache: 8, ThreadsPerCore: 2, MemoryPerNode: 256 << 30,
}

// A workload is what a scheduler finds when it starts. The pods' sizes are in a random order.
type workload struct {
	name string
	// frozen nodes neither admit nor publish. So every pod stays assumed, and the scheduler's own time shows.
	frozen bool
	// distinct gives each pod a size of its own, so that no outcome can be reused. Otherwise there are 64.
	distinct bool
	// withClaims gives each node 8 GPUs from DRA, and each pod a claim for one. There are then fewer pods than GPUs.
	withClaims bool
}

func BenchmarkThroughput(b *testing.B) {
	table := "\n| case | default | berth-scheduler | ratio | processor time for a pod |\n|---|---|---|---|---|\n"
	for _, w := range []workload{
		{name: "64 sizes"},
		{name: "all differ", distinct: true},
		{name: "64 sizes, frozen", frozen: true},
		{name: "all differ, frozen", frozen: true, distinct: true},
		{name: "claims, frozen", frozen: true, withClaims: true},
	} {
		var rates [2]float64
		var costs [2]time.Duration
		for i, profile := range []string{withoutBerth, withBerth} {
			b.Run(w.name, func(b *testing.B) { rates[i], costs[i] = measureThroughput(b, profile, w) })
		}
		table += fmt.Sprintf("| %s | %.0f pods/s | %.0f pods/s | %.0f%% | %.1f ms, against %.1f |\n",
			w.name, rates[0], rates[1], 100*rates[1]/rates[0], 1000*costs[1].Seconds(), 1000*costs[0].Seconds())
	}
	fmt.Println(table)
}

func measureThroughput(b *testing.B, profile string, w workload) (podsPerSecond float64, cost time.Duration) {
	b.Helper()
	c := startCluster(b)
	if w.frozen {
		c.longestDelay = math.MaxInt64
	}
	pods := scalePods
	if w.withClaims {
		pods = scaleClaims
		c.addDeviceClasses()
	}
	for i := range scaleNodes {
		name := fmt.Sprint("node-", i)
		config := nodeConfig{Config: followingHints(b, largeShape)}
		if w.withClaims {
			config.Machine.PCI = gpuBoard.PCI()
		}
		if n := c.addNode(name, config); w.withClaims {
			n.publishSlices(gpuBoard.GPUs(name))
		}
	}
	c.awaitPublished()
	random := rand.New(rand.NewPCG(*seed, 0))
	for i := range pods {
		kibibytes := (1 + random.IntN(8)) << 20
		if w.distinct {
			kibibytes += i
		}
		pod := newPod(fmt.Sprint("pod-", i), fmt.Sprintf("cpu=%d memory=%dKi", 1+random.IntN(8), kibibytes))
		if w.withClaims {
			c.createWithClaim(pod, 1)
		} else {
			c.create(pod)
		}
	}
	s := c.startScheduler(schedulerConfig{profile: profile})
	for bound := pods / 10; bound <= pods; bound += pods / 10 {
		c.awaitBound(bound)
	}
	seconds, err := s.metric(b.Context(), "process_cpu_seconds_total")
	expect.NoError(b, err)
	c.count(func(t *tally) { podsPerSecond = float64(pods) / t.lastBind.Sub(t.firstBind).Seconds() })
	return podsPerSecond, time.Duration(seconds * float64(time.Second) / float64(pods))
}

// BenchmarkLoad measures what one node costs the API server. Its pods come and go too slowly for writes to merge.
func BenchmarkLoad(b *testing.B) {
	const podsPerNode, slowPods = 110, 5
	c := startCluster(b)
	c.runDelay = 2 * publishInterval
	var calls calls
	c.addNode("node", nodeConfig{Config: followingHints(b, largeShape), gpus: 8, beforeCall: calls.before})
	objectSize := func(part string) int {
		text, err := json.Marshal(c.awaitObject("node", part))
		expect.NoError(b, err)
		return len(text)
	}
	pinned := func(name string) *v1.Pod { return newPod(name, "cpu=1 memory=1Gi") }
	fmt.Printf("\n| the object of an empty node | %d bytes |\n", objectSize("cpu=64/64/64"))

	settle := func() int {
		time.Sleep(3 * publishInterval)
		calls.mu.Lock()
		defer calls.mu.Unlock()
		return calls.writes
	}
	before := settle()
	for i := range slowPods {
		name := fmt.Sprint("slow-", i)
		c.run("node", pinned(name))
		settle()
		c.deletePod(name, 30)
		settle()
	}
	fmt.Printf("| writes for a pinned pod's life | %.1f |\n", float64(settle()-before)/slowPods)

	before = settle()
	for i := range podsPerNode {
		pod := pinned(fmt.Sprint("pod-", i))
		pod.Spec.NodeName = "node"
		c.create(pod)
	}
	fmt.Printf("| the object with %d pinned pods | %d bytes |\n", podsPerNode, objectSize("cpu=16/64/64"))
	fmt.Printf("| writes for starting those at once | %d |\n", settle()-before)
}
