package scheduler

import (
	"fmt"
	"runtime"
	"testing"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

func large(b *testing.B) func(*berth.Config) {
	shape := topology.Synthetic{Sockets: 2, CachesPerNode: 4, CoresPerCache: 8, ThreadsPerCore: 2}
	shape.MemoryPerNode = 256 << 30
	return func(c *berth.Config) {
		*c = testnode.Config(b, shape)
		c.FollowHints = true
	}
}

// BenchmarkMemory has nodes of 128 CPUs, each with 110 pinned pods of two containers, a forecast,
// and all the outcomes that it keeps.
func BenchmarkMemory(b *testing.B) {
	const nodes, podsPerNode = 1000, 110
	r := newRig(b, large(b))
	for i := range podsPerNode {
		pod := pinned(fmt.Sprint("pod-", i), "1", "100m")
		pod.UID = uuid.NewUUID()
		r.run(pod, i%2)
	}
	object := objectOf(b, "", r.view, r.pods)
	info := r.info()
	before := heapInUse()
	for i := range nodes {
		object.Name = fmt.Sprint("node-", i)
		r.plugin.read(object)
		r.node.Name = object.Name
		for kind := range maxOutcomes {
			pod := pinned("pending", fmt.Sprint(kind+20)) // more than is free, so that no shortcut answers
			r.plugin.Filter(b.Context(), r.begin(pod), pod, info)
		}
	}
	r.woken()
	b.ReportMetric(float64(heapInUse()-before)/nodes/1024, "KiB/node")
	b.ReportMetric(0, "ns/op")
	expect.Equal(b, len(r.plugin.node("node-0").forecast.Load().outcomes.kinds), maxOutcomes)
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// BenchmarkJudge is the cost of one node for a pod of a new kind.
func BenchmarkJudge(b *testing.B) {
	for _, assumed := range []int{0, 10} {
		b.Run(fmt.Sprint(assumed, " assumed"), func(b *testing.B) {
			r := newRig(b, large(b))
			r.run(pinned("running", "8"), 0)
			for i := range assumed {
				r.reserve(pinned(fmt.Sprint("assumed-", i), "2"))
			}
			f := r.plugin.newForecast(r.plugin.node(r.node.Name).report.Load(), r.pods, nil, nil)
			request := r.plugin.newRequest(pinned("pod", "5"))
			b.ReportAllocs()
			for b.Loop() {
				f.outcomeOf(request, nil)
			}
		})
	}
}
