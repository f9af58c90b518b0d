package berth_test

import (
	"context"
	"errors"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/berthtest"
)

func TestAPodThatIsTrackedDuringAFailingAdmissionStaysTracked(t *testing.T) {
	r := openWithPlugins(t, smallConfig(t))
	allocation := newGate()
	r.plug(berthtest.PluginConfig{Behavior: berthtest.PluginBehavior{Allocate: allocation.allocate}})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	admitted := r.admitLater(ctx, "a", withGPU)
	<-allocation.reached

	tracking := watched(t.Context())
	tracked := background(func() error { return r.Track(tracking, "a", types.NamespacedName{Name: "a"}) })
	select {
	case <-tracking.waiting:
	case err := <-tracked:
		tracked = background(func() error { return err })
	}
	cancel()
	same(t, errors.Is(<-admitted, context.Canceled), true)
	must(t, <-tracked)
	eventually(t, "the reservation to end", func() bool { return len(r.Snapshot().Passing()) == 0 })
	_, err := r.PrepareUndeclared(t.Context(), "a", "c0")
	must(t, err)
}
