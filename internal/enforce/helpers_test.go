package enforce_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
)

const twoCPUs = "cpu=2 memory=1Gi"

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	goleak.VerifyTestMain(m)
}

// mover is a runtime that logs the moves that it is asked for, as id:CPUs/memory nodes.
type mover struct {
	mu    sync.Mutex
	log   []string
	react func(context.Context, berth.Move) error
}

func (m *mover) Move(ctx context.Context, move berth.Move) error {
	m.mu.Lock()
	m.log = append(m.log, fmt.Sprintf("%s:%v/%v", move.ID, move.CPUs, move.Mems))
	react := m.react
	m.mu.Unlock()
	if react == nil {
		return nil
	}
	return react(ctx, move)
}

func (m *mover) set(react func(context.Context, berth.Move) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.react = react
}

// take returns the moves since the last call, sorted.
func (m *mover) take() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	log := slices.Sorted(slices.Values(m.log))
	m.log = nil
	return strings.Join(log, " ")
}

// withNeighbour has the container n running in the shared pool.
func withNeighbour(t *testing.T, timeout time.Duration) (*testnode.Rig, *mover) {
	t.Helper()
	config, m := testnode.SmallConfig(t), &mover{}
	config.Runtime, config.MoveTimeout = m, timeout
	r := testnode.Open(t, config)
	r.MustAdmit("neighbour", "burstable cpu=1")
	r.MustStart("neighbour", "n")
	return r, m
}

func settle(r *testnode.Rig) {
	r.T.Helper()
	expect.Eventually(r.T, "the moves", func() bool { return len(r.PendingMoves()) == 0 })
}

// hold has the moves hang until release is called. The channel is closed when the first has begun.
func (m *mover) hold() (reached <-chan struct{}, release func()) {
	begun, released := make(chan struct{}), make(chan struct{})
	begin := sync.OnceFunc(func() { close(begun) })
	m.set(func(ctx context.Context, _ berth.Move) error {
		begin()
		select {
		case <-released:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return begun, func() { close(released) }
}
