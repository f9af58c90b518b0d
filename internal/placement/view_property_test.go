package placement_test

import (
	"context"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// A decoded view has the same pods as the live one, but has not seen the others come and go.
func TestAPlanDoesNotDependOnPodsThatHaveGone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		drawContainer := func(kind string) string {
			cpus := rapid.SampledFrom([]string{"1", "2", "500m", "4", "6"}).Draw(t, "CPUs")
			return fmt.Sprintf("%s cpu=%s memory=%dGi", kind, cpus, rapid.SampledFrom([]int{1, 10, 20}).Draw(t, "GiB"))
		}
		config := testnode.Config(t, topology.Synthetic{Sockets: 4, CoresPerCache: 8, MemoryPerNode: 64 << 30})
		config.Alignment.Policy = rapid.SampledFrom([]topology.Policy{"restricted", "best-effort", "none"}).Draw(t, "policy")
		live := simulate(t, config)
		for i := range 20 {
			_, _ = live.try(testpod.New(fmt.Sprint("p", i), drawContainer("app"))) // a refusal changes nothing
			live.View = live.Without(types.UID(fmt.Sprint("p", rapid.IntRange(0, 20).Draw(t, "released"))))
			encoded, err := live.Encode()
			expect.NoError(t, err)
			decoded, err := planner.Decode(encoded)
			expect.NoError(t, err)

			pod := testpod.New("new", drawContainer("init"), drawContainer("init"), drawContainer("app"))
			plan := func(view *planner.View) string {
				verdict, err := view.Fit(context.Background(), pod, planner.FitQuery{})
				expect.NoError(t, err)
				return fmt.Sprint(verdict.Refusal, verdict.Grant.Containers())
			}
			expect.Equal(t, plan(decoded), plan(live.View))
		}
	})
}
