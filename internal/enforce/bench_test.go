package enforce_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
)

type idleRuntime struct{}

func (idleRuntime) Move(context.Context, berth.Move) error { return nil }

// BenchmarkMoves has a pinned container wait for all its neighbours, and reports what ten times as many cost.
func BenchmarkMoves(b *testing.B) {
	crowded := func(pods int) *testnode.Rig {
		config := testnode.SmallConfig(b)
		config.Runtime, config.MoveTimeout = idleRuntime{}, expect.WaitBudget
		r := testnode.Open(b, config)
		for i := range pods {
			name := fmt.Sprint("p", i)
			_, err := r.Admit(b.Context(), testpod.New(name, ""))
			expect.NoError(b, err)
			r.MustStart(types.UID(name), name)
		}
		return r
	}
	round := func(r *testnode.Rig) time.Duration {
		began := time.Now()
		_, err := r.Admit(b.Context(), testpod.New("pinned", twoCPUs))
		expect.NoError(b, err)
		r.MustStart("pinned", "pinned")
		took := time.Since(began)
		expect.NoError(b, r.Release(b.Context(), "pinned"))
		expect.NoError(b, r.ContainerStopped(b.Context(), "pinned"))
		settle(r)
		return took
	}
	few, many := crowded(440), crowded(4400)
	var forFew, forMany time.Duration
	for b.Loop() {
		forFew += round(few)
		forMany += round(many)
	}
	b.ReportMetric(forMany.Seconds()*1000/float64(b.N), "ms/4400")
	b.ReportMetric(float64(forMany)/float64(forFew), "ratio/440")
}
