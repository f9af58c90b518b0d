package isolation

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/internal/testing/expect"
)

// countingKernel is the real one, on a made-up tree.
type countingKernel struct {
	hostKernel
	writes int
}

func (k *countingKernel) write(ctx context.Context, file, value string) error {
	k.writes++
	return k.hostKernel.write(ctx, file, value)
}

// A largeNode has 512 CPUs. A quarter of its interrupts may use any, and the others one each.
type largeNode struct {
	b          *testing.B
	kernel     *countingKernel
	reconciler *Reconciler
	// differing is how many files a pod on CPUs 256-259 changes.
	differing     int
	changes, idle []time.Duration
}

func newLargeNode(b *testing.B, interrupts int) *largeNode {
	m := newModel(512, interrupts)
	n := &largeNode{b: b, kernel: &countingKernel{hostKernel: hostKernel{root: b.TempDir(), cgroupRoot: b.TempDir()}}}
	n.differing = 1 + 4 // the default affinity, and the latencies
	for irq := range interrupts {
		if irq%4 > 0 {
			m.files[affinityFile(irq)] = fmt.Sprint(irq % 512)
		}
		if setOf(m.files[affinityFile(irq)]).Intersects(setOf("256-259")) {
			n.differing++
		}
	}
	delete(m.files, bootIDFile)
	delete(m.files, statusFile)
	for file, value := range m.files {
		file = n.kernel.locate(file)
		expect.NoError(b, errors.Join(os.MkdirAll(filepath.Dir(file), 0o750), os.WriteFile(file, []byte(value), 0o600)))
	}
	n.reconciler = newReconciler(Config{RunDir: b.TempDir()}, n.kernel)
	return n
}

func (n *largeNode) time(g goal, writes int) time.Duration {
	n.kernel.writes = 0
	began := time.Now()
	status := n.reconciler.reconcile(quietly(n.b), g, nil)
	took := time.Since(began)
	expect.NoError(n.b, status.err())
	expect.Equal(n.b, n.kernel.writes, writes)
	return took
}

func (n *largeNode) sample() {
	pod := pinnedPod{cpus: setOf("256-259"), interruptsAway: true}
	g := goal{pods: []pinnedPod{pod}, online: setOf("0-511"), held: pod.cpus}
	n.changes = append(n.changes, n.time(g, n.differing))
	n.idle = append(n.idle, n.time(g, 0))
	n.time(goal{}, n.differing)
}

func median(samples []time.Duration) float64 {
	slices.Sort(samples)
	return float64(samples[len(samples)/2])
}

// BenchmarkInterrupts fails if a round writes more or fewer files than differ.
func BenchmarkInterrupts(b *testing.B) {
	small, large := newLargeNode(b, 2000), newLargeNode(b, 20000)
	for b.Loop() {
		small.sample()
		large.sample()
	}
	b.ReportMetric(median(small.changes)/1e6, "ms/change")
	b.ReportMetric(median(small.idle)/1e6, "ms/idle")
	b.ReportMetric(median(large.changes)/median(small.changes), "x-change-for-10x")
	b.ReportMetric(median(large.idle)/median(small.idle), "x-idle-for-10x")
}
