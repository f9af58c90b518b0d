package berth_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

// BenchmarkPreempt fills 8 NUMA nodes with 250 pods of 5 priorities, half of them under budgets. It
// alternates Preempt, for pods of 8 CPUs up to half the machine, with the bare plan of a 2-CPU pod that fits.
func BenchmarkPreempt(b *testing.B) {
	for _, policy := range []topology.Policy{topology.PolicySingleNUMANode, topology.PolicyRestricted, topology.PolicyBestEffort} {
		b.Run(string(policy), func(b *testing.B) {
			config := testnode.Config(b, topology.Synthetic{Sockets: 2, NodesPerSocket: 4, CoresPerCache: 24, ThreadsPerCore: 2, MemoryPerNode: 128 << 30})
			config.Alignment.Policy = policy
			r, random := testnode.Open(b, config), rand.New(rand.NewPCG(1, 2))
			query := berth.PreemptQuery{Budgets: make([]berth.DisruptionBudget, 10)}
			for i := range 250 {
				pod := ranked(fmt.Sprint("p", i), random.Int32N(5), fmt.Sprintf("cpu=%d memory=%dGi", 1+i%2, 1+random.IntN(5)))
				_, err := r.Admit(b.Context(), pod)
				if expect.NoError(b, err); i%2 == 0 {
					budget := &query.Budgets[random.IntN(10)]
					budget.Pods, budget.Allowed = append(budget.Pods, pod.UID), 2
				}
			}
			var pods []*v1.Pod
			for _, size := range []int{8, 12, 16, 24, 40, 48, 96, 192} {
				if size <= 48 || policy != topology.PolicySingleNUMANode {
					pods = append(pods, ranked("new", 9, fmt.Sprintf("cpu=%d memory=%dGi", size, size*5/2)))
				}
			}
			planner, err := placement.New(placement.Config{Machine: config.Machine, CPU: config.CPU, Memory: config.Memory, Alignment: config.Alignment})
			expect.NoError(b, err)
			small, err := ledger.NewPod(ranked("small", 0, twoCPUs))
			expect.NoError(b, err)

			plans, preemptions := newTimings(), newTimings()
			for i := 0; b.Loop(); i++ {
				var eviction berth.Eviction
				if preemptions.add(func() { eviction, err = r.Preempt(b.Context(), pods[i%len(pods)], query) }); err != nil || eviction.Victims == nil {
					b.Fatalf("%v and %v", eviction, err)
				}
				for range 10 {
					plans.add(func() { _, err = planner.At(r.Snapshot()).Admit(small) })
				}
				expect.NoError(b, err)
			}
			slices.Sort(preemptions)
			p99 := float64(preemptions[len(preemptions)*99/100])
			b.ReportMetric(preemptions.mean(), "ns/op")
			b.ReportMetric(plans.median(), "plan-ns")
			b.ReportMetric(p99/plans.median(), "p99/plan")
		})
	}
}
