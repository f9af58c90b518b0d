package berth_test

import (
	"context"
	"errors"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
)

func TestAPodThatIsTrackedDuringAFailingAdmissionStaysTracked(t *testing.T) {
	r := testnode.OpenWithPlugins(t, testnode.SmallConfig(t))
	allocation := newGate()
	r.Plug(berthtest.PluginConfig{Behavior: berthtest.PluginBehavior{Allocate: allocation.allocate}})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	admitted := admitLater(ctx, r, "a", withGPU)
	<-allocation.reached

	tracking := watched(t.Context())
	tracked := background(func() error { return r.Track(tracking, "a", types.NamespacedName{Name: "a"}) })
	select {
	case <-tracking.waiting:
	case err := <-tracked:
		tracked = background(func() error { return err })
	}
	cancel()
	expect.Equal(t, errors.Is(<-admitted, context.Canceled), true)
	expect.NoError(t, <-tracked)
	expect.Eventually(t, "the reservation to end", func() bool { return len(r.Snapshot().Passing()) == 0 })
	_, err := r.PrepareUndeclared(t.Context(), "a", "c0")
	expect.NoError(t, err)
}
