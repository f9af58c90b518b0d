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

// BenchmarkMemory has nodes of 128 CPUs, each with 110 pinned pods of two containers, a forecast,
// and all the outcomes that it keeps.
func BenchmarkMemory(b *testing.B) {
	const nodes, podsPerNode = 1000, 110
	r := newRig(b, func(c *berth.Config) {
		*c = testnode.Config(b, topology.Synthetic{
			Sockets: 2, CachesPerNode: 4, CoresPerCache: 8, ThreadsPerCore: 2, MemoryPerNode: 256 << 30,
		})
	})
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
			pod := pinned("pending", fmt.Sprint(kind+1))
			r.plugin.Filter(b.Context(), r.begin(pod), pod, info)
		}
	}
	r.woken()
	b.ReportMetric(float64(heapInUse()-before)/nodes/1024, "KiB/node")
	b.ReportMetric(0, "ns/op")
	expect.Equal(b, len(r.plugin.node("node-0").forecast.Load().outcomes), maxOutcomes)
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
