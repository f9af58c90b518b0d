package berth_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

const (
	gpu     = "example.com/gpu"
	twoCPUs = "cpu=2 memory=1Gi"
	withGPU = twoCPUs + " " + gpu + "=1"
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	goleak.VerifyTestMain(m)
}

// A gate holds up whoever passes it, until the test opens it.
type gate struct {
	reached, opened chan struct{}
	passes          atomic.Int32
}

func newGate() *gate { return &gate{reached: make(chan struct{}), opened: make(chan struct{})} }

func (g *gate) pass(ctx context.Context) error {
	if g.passes.Add(1) == 1 {
		close(g.reached)
	}
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *gate) open() { close(g.opened) }

func (g *gate) allocate(ctx context.Context, ids []string) (*api.AllocateResponse, error) {
	return berthtest.AllocateReply(ids), g.pass(ctx)
}

// on returns a hook that holds up one kind of disk operation.
func (g *gate) on(held faultfs.Op) func(faultfs.Op) error {
	return func(op faultfs.Op) error {
		if op == held {
			return g.pass(context.Background())
		}
		return nil
	}
}

func background(do func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- do() }()
	return result
}

func admitLater(ctx context.Context, r *testnode.Rig, name string, containers ...string) <-chan error {
	return background(func() error {
		_, err := r.Admit(ctx, testpod.New(name, containers...))
		return err
	})
}

// watchedContext tells when a call has begun to wait: only then does it ask for Done.
type watchedContext struct {
	context.Context //nolint:containedctx // it is one
	waiting         chan struct{}
	asked           atomic.Bool
}

func watched(ctx context.Context) *watchedContext {
	return &watchedContext{Context: ctx, waiting: make(chan struct{})}
}

func (c *watchedContext) Done() <-chan struct{} {
	if c.asked.CompareAndSwap(false, true) {
		close(c.waiting)
	}
	return c.Context.Done()
}

func devicesOf(grant berth.Grant) string {
	var all []string
	for _, place := range grant.Containers() {
		all = append(all, strings.Join(place.Devices[gpu], ","))
	}
	return strings.Join(all, " ")
}

func timedConfig(t *testing.T) (berth.Config, *testingclock.FakeClock) {
	t.Helper()
	config, clock := testnode.SmallConfig(t), testingclock.NewFakeClock(time.Now())
	config.Clock = clock
	return config, clock
}

// strictConfig has one NUMA node with the CPUs 0-9, of which 0 is reserved, and a shared pool that can run out.
func strictConfig(t *testing.T) berth.Config {
	t.Helper()
	config := testnode.Config(t, topology.Synthetic{CoresPerCache: 10, MemoryPerNode: 32 << 30})
	config.CPU.Options.StrictCPUReservation = true
	return config
}

func ranked(name string, priority int32, containers ...string) *v1.Pod {
	pod := testpod.New(name, containers...)
	pod.Spec.Priority = &priority
	return pod
}
