package berth_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/baresync"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

// busyRig has 110 pods on 2 NUMA nodes with 64 CPUs. All have pinned memory, and 20 have exclusive CPUs.
func busyRig(t testing.TB, dir string) *testnode.Rig {
	t.Helper()
	config := testnode.Config(t, topology.Synthetic{Sockets: 2, CoresPerCache: 16, ThreadsPerCore: 2, MemoryPerNode: 256 << 30})
	config.FS, config.StateDir = nil, dir
	r := testnode.OpenWithPlugins(t, config)
	for i := range 110 {
		if i < 20 {
			r.MustAdmit(fmt.Sprint("resident", i), twoCPUs)
		} else {
			r.MustAdmit(fmt.Sprint("resident", i), "cpu=100m memory=1Gi")
		}
	}
	return r
}

func cycle(r *testnode.Rig, pod *v1.Pod) {
	if _, err := r.Admit(r.T.Context(), pod); err != nil {
		r.T.Fatal(err)
	}
	if err := r.Release(r.T.Context(), pod.UID); err != nil {
		r.T.Fatal(err)
	}
}

// timings collects durations without allocating, so that a benchmark's counts are the product's.
type timings []time.Duration

func newTimings() timings { return make(timings, 0, 1<<20) }

func (t *timings) add(do func()) {
	start := time.Now()
	do()
	*t = append(*t, time.Since(start))
}

func (t timings) median() float64 { return float64(slices.Sorted(slices.Values(t))[len(t)/2]) }

func (t timings) mean() (sum float64) {
	for _, d := range t {
		sum += float64(d)
	}
	return sum / float64(len(t))
}

// BenchmarkAdmitRelease alternates with a bare overwrite and fdatasync, in the temporary folder.
// The mean ratio includes compaction.
func BenchmarkAdmitRelease(b *testing.B) {
	dir := b.TempDir()
	r, pod := busyRig(b, dir), testpod.New("pod", twoCPUs)
	file, err := baresync.Create(dir)
	expect.NoError(b, err)
	defer file.Close()
	ours, bare := newTimings(), newTimings()
	b.ReportAllocs()
	for b.Loop() {
		ours.add(func() { cycle(r, pod) })
		bare.add(func() { err = file.Overwrite() })
		if err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(ours.mean(), "ns/op")
	b.ReportMetric(bare.mean(), "bare-ns/op")
	b.ReportMetric(ours.mean()/bare.mean(), "mean/bare")
	b.ReportMetric(ours.median()/bare.median(), "median/bare")
}

// The target of 50 is for a plain build, where the benchmark shows it. The race detector adds about five.
func TestAdmitAndReleaseAllocateLittle(t *testing.T) {
	r, pod := busyRig(t, t.TempDir()), testpod.New("pod", twoCPUs)
	if allocations := testing.AllocsPerRun(50, func() { cycle(r, pod) }); allocations > 60 {
		t.Errorf("%v allocations, want at most 60", allocations)
	}
}

// BenchmarkDeviceList alternates a one-device admission against 250 devices and against 250,000, on
// tmpfs. A resident pod holds the last device, so that no set of devices is short.
func BenchmarkDeviceList(b *testing.B) {
	withDevices := func(count int) (r *testnode.Rig, listing time.Duration) {
		dir, err := os.MkdirTemp("/dev/shm", "berth") //nolint:usetesting // it must be a tmpfs
		expect.NoError(b, err)
		b.Cleanup(func() { expect.NoError(b, os.RemoveAll(dir)) })
		devices := make([]*api.Device, count)
		for i := range devices {
			devices[i] = berthtest.Device(fmt.Sprintf("gpu%06d", i), 2*i/count)
		}
		r = busyRig(b, dir)
		p := r.Plug(berthtest.PluginConfig{Devices: devices[count-1:]})
		r.MustAdmit("holder", gpu+"=1")
		start := time.Now()
		r.AwaitList(gpu, func() { p.SetDevices(devices) })
		if accepted := r.Pool(gpu).Healthy.Len(); accepted != count {
			b.Fatalf("%d of %d devices were accepted", accepted, count)
		}
		return r, time.Since(start)
	}
	few, _ := withDevices(250)
	many, listing := withDevices(250_000)
	pod, small, large := testpod.New("pod", withGPU), newTimings(), newTimings()
	for b.Loop() {
		small.add(func() { cycle(few, pod) })
		large.add(func() { cycle(many, pod) })
	}
	recordSize := func(r *testnode.Rig) float64 {
		r.MustAdmit("pod", withGPU)
		record, err := json.Marshal(r.Snapshot().Pod("pod"))
		expect.NoError(b, err)
		return float64(len(record))
	}
	b.ReportMetric(large.mean(), "ns/op")
	b.ReportMetric(large.mean()/small.mean(), "mean/250")
	b.ReportMetric(large.median()/small.median(), "median/250")
	b.ReportMetric(recordSize(many)/recordSize(few), "record/250")
	b.ReportMetric(float64(listing.Milliseconds()), "list-ms")
}
