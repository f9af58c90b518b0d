package detach_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
)

// stuck is a host, a runtime and a source of policies, all of which ignore their contexts until it is freed.
type stuck struct {
	freed         chan struct{}
	asks, reloads atomic.Int32
}

func (s *stuck) ActivePods(context.Context) ([]types.UID, error) {
	s.asks.Add(1)
	<-s.freed
	return nil, berth.ErrHostNotReady
}

func (s *stuck) RunningContainers(context.Context) ([]berth.RunningContainer, error) { return nil, nil }

func (s *stuck) Move(context.Context, berth.Move) error {
	<-s.freed
	return nil
}

func (s *stuck) policies(_ context.Context, now planner.Config) (planner.Config, error) {
	s.reloads.Add(1)
	<-s.freed
	return now, nil
}

// withStuckPeers runs a node on a clock that needs no real time.
func withStuckPeers(t *testing.T, change func(*berth.Config, *stuck), test func(*testing.T, *berth.Node, *stuck)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		peers := &stuck{freed: make(chan struct{})}
		config := testnode.Config(t, testnode.Small)
		change(&config, peers)
		test(t, testnode.Run(t, config), peers)
	})
}

func TestHangingReloadsAreReportedAndDoNotPileUp(t *testing.T) {
	change := func(c *berth.Config, peers *stuck) { c.ReloadPolicies = peers.policies }
	withStuckPeers(t, change, func(t *testing.T, node *berth.Node, peers *stuck) {
		time.Sleep(12 * time.Second)
		expect.Equal(t, node.ReloadError() != nil, true)
		time.Sleep(time.Hour)
		expect.Equal(t, strings.Contains(node.ReloadError().Error(), "no answer"), true)
		expect.Equal(t, peers.reloads.Load(), 3)
		close(peers.freed)
		time.Sleep(2 * time.Second)
		expect.NoError(t, node.ReloadError())
	})
}

func TestCloseOutlastsEveryCallbackThatHangs(t *testing.T) {
	change := func(c *berth.Config, peers *stuck) {
		c.ReloadPolicies = peers.policies
		c.Host = peers
		c.Runtime = peers
	}
	withStuckPeers(t, change, func(t *testing.T, node *berth.Node, peers *stuck) {
		defer close(peers.freed)
		ctx := klog.NewContext(t.Context(), klog.Logger{})
		_, err := node.Admit(ctx, testpod.New("a", ""))
		expect.NoError(t, err)
		expect.NoError(t, node.ContainerStarted(ctx, "a", "c0", "1"))
		time.Sleep(time.Hour)
		expect.Equal(t, peers.asks.Load(), 3)
		expect.NoError(t, node.Close())
	})
}

func TestANodeOpensAndClosesThoughItsRunningPodsHang(t *testing.T) {
	change := func(c *berth.Config, peers *stuck) {
		c.AdoptAtFirstStart = true
		c.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
			<-peers.freed
			return nil, nil
		}
	}
	withStuckPeers(t, change, func(t *testing.T, node *berth.Node, peers *stuck) {
		defer close(peers.freed)
		time.Sleep(5 * time.Second)
		expect.Equal(t, node.Snapshot().Incomplete(), true)
		expect.NoError(t, node.Close())
	})
}
