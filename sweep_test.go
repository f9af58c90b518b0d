package berth_test

import (
	"context"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
)

// askedHost has no pods, and tells of each question whether it had a deadline.
type askedHost struct {
	testnode.Host
	bounded chan bool
}

func (h askedHost) ActivePods(ctx context.Context) ([]types.UID, error) {
	_, bounded := ctx.Deadline()
	h.bounded <- bounded
	return nil, nil
}

func TestAHostIsAskedWithADeadlineAndWhenItWishes(t *testing.T) {
	config, h := testnode.SmallConfig(t), askedHost{bounded: make(chan bool, 1)}
	config.Host, config.SweepInterval, config.AdmissionGrace = h, time.Hour, time.Nanosecond
	r := testnode.Open(t, config)
	expect.Equal(t, <-h.bounded, true)
	r.SweepSoon()
	expect.Equal(t, <-h.bounded, true)
	r.MustAdmit("a", twoCPUs)
	expect.NoError(t, r.Sweep(t.Context()))
	r.ExpectPhases("")
}

func TestRunSweepsOnATimer(t *testing.T) {
	config, clock := timedConfig(t)
	config.Host = testnode.Listing()
	r := testnode.Open(t, config)
	r.MustAdmit("a", twoCPUs)
	expect.Eventually(t, "the sweep", func() bool {
		clock.Step(10 * time.Second)
		return r.Snapshot().Len() == 0
	})
}
