package berth

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/binding"
	"github.com/berth/berth/internal/broadcast"
	"github.com/berth/berth/internal/claims"
	"github.com/berth/berth/internal/commit"
	"github.com/berth/berth/internal/detach"
	"github.com/berth/berth/internal/enforce"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/plugins"
	"github.com/berth/berth/state"
)

// Node is the resource manager of one machine. Every method is safe beside every other. One that
// takes a context returns when that ends, unless it has begun its own write to the checkpoint.
type Node struct {
	config         Config
	active         atomic.Pointer[Config]
	store          *ledger.Store
	committer      *commit.Committer
	binder         *binding.Binder
	tracker        *ledger.Tracker
	plugins        *plugins.Registry
	claims         *claims.Manager
	enforcer       *enforce.Enforcer // nil without a Runtime
	flights        flights
	cpusets        cpusetCache
	devicesChanged broadcast.Signal
	report         atomic.Pointer[Report]
	reloadError    atomic.Pointer[error]
	configLock     chan struct{} // held during a reconfiguration, an adoption or a repair
	sweepLock      chan struct{}
	sweepDue       chan struct{} // for SweepSoon
	sweepUrgent    chan struct{} // for a start that waits

	runningPodsCalls, gpuLookUps detach.Guard

	lifetime context.Context //nolint:containedctx // ends at Close
	end      context.CancelFunc
	run      atomic.Pointer[chan struct{}] // set by Run, and closed when that returns
}

// Open loads the checkpoint, and fits it to today's machine and configuration. Neither a change of
// those nor damage keeps it from opening; see [Node.Report]. It starts no goroutine. The logger
// comes from ctx.
func Open(ctx context.Context, config Config) (*Node, error) {
	if err := config.readMachine(ctx); err != nil {
		return nil, err
	}
	planner, err := config.planner()
	if err != nil {
		return nil, err
	}
	if err := config.complete(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidConfig, err)
	}
	store, err := ledger.Open(ctx, ledger.Config{
		Dir: config.StateDir, Allocatable: planner.Allocatable(), FS: config.FS, Clock: config.Clock, Seed: config.seed,
	})
	if err != nil {
		return nil, err
	}
	n := &Node{
		config:      config,
		store:       store,
		committer:   commit.New(store, planner),
		tracker:     ledger.NewTracker(store, config.forTracker()),
		configLock:  make(chan struct{}, 1),
		sweepLock:   make(chan struct{}, 1),
		sweepDue:    make(chan struct{}, 1),
		sweepUrgent: make(chan struct{}, 1),
	}
	n.plugins = plugins.NewRegistry(config.Devices, store, config.Clock, &n.devicesChanged)
	n.binder = &binding.Binder{
		Store:        store,
		Committer:    n.committer,
		Plugins:      n.plugins,
		BootID:       config.Machine.BootID,
		Clock:        config.Clock,
		Interruption: n.interruption,
	}
	config.DRA.BootID = config.Machine.BootID
	n.claims = claims.New(config.DRA, store, config.Clock, n.devicesChanged.Raise)
	if config.Runtime != nil {
		n.enforcer = enforce.New(store, n.tracker, n.move)
	}
	n.active.Store(&config)
	n.lifetime, n.end = context.WithCancel(context.Background())
	n.report.Store(&Report{Recovery: store.Recovery()})
	if err := n.restore(ctx); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Report returns what Open had to overlook or change, and what the node has repaired by itself since:
// after a change of the machine, or in the adoption that follows damage.
func (n *Node) Report() Report { return *n.report.Load() }

// Config returns the configuration in force, with its defaults filled in. Change nothing that it points to.
func (n *Node) Config() Config { return *n.active.Load() }

// Observe has each later event passed to observe, as package metrics does. That must be quick, safe for
// concurrent use, and call only methods that never wait.
func (n *Node) Observe(observe func(ledger.Event)) { n.store.Observe(observe) }

// Snapshot returns the present state, which is immutable. It never waits.
func (n *Node) Snapshot() *state.Snapshot { return n.store.Snapshot() }

// Changed returns a channel that is closed at the next change. Take it before the snapshot.
func (n *Node) Changed() <-chan struct{} { return n.store.Changed() }

// SharedCPUs returns the CPUs of the containers that have none of their own. It never waits.
func (n *Node) SharedCPUs() cpuset.CPUSet { return n.Snapshot().SharedCPUs().CPUSet() }

// Run serves device plugins and DRA drivers, moves containers, sweeps Config.Host, finishes an adoption,
// reloads the machine and the policies, restores a deleted checkpoint, and mirrors the kubelet's files.
// It owns all the node's goroutines, and returns nil once ctx has ended or the node is closed, and they are gone.
// It leaves behind only a call to the host, or for a file, that hangs and ignores its context.
// It can be called once. A node that needs none of these works without it.
func (n *Node) Run(ctx context.Context) error {
	done := make(chan struct{})
	if !n.run.CompareAndSwap(nil, &done) {
		return errors.New("the node has already been run")
	}
	defer close(done)
	ctx, cancel := n.untilClosed(ctx)
	defer cancel()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return n.plugins.Run(ctx) })
	if n.config.DRA.Claims != nil {
		group.Go(func() error { return n.claims.Run(ctx) })
	}
	if n.enforcer != nil {
		group.Go(func() error { n.enforcer.Run(ctx); return nil })
	}
	if n.config.Host != nil {
		group.Go(func() error { n.sweepRegularly(ctx); return nil })
	}
	if n.config.ReloadMachine != nil {
		group.Go(func() error { n.followMachine(ctx); return nil })
	}
	if n.config.ReloadPolicies != nil {
		group.Go(func() error { n.followPolicies(ctx); return nil })
	}
	group.Go(func() error { n.tendLedger(ctx); return nil })
	group.Go(func() error { n.finishAdoption(ctx); return nil })
	if n.config.KubeletFiles.Mirror {
		group.Go(func() error { return n.mirror(ctx) })
	}
	return group.Wait()
}

// Close cancels admissions in flight, ends Run, syncs the checkpoint and unlocks the state folder.
// Pods keep their holdings for the next Open. Closing again does nothing.
func (n *Node) Close() error {
	n.flights.cancelAll(ErrClosed)
	n.end()
	if done := n.run.Load(); done != nil {
		<-*done
	}
	n.configLock <- struct{}{} // a repair may be writing to the folder
	defer n.unlockConfig()
	return n.store.Close()
}

// untilClosed returns a context that Close ends too.
func (n *Node) untilClosed(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if n.lifetime.Err() != nil {
		cancel()
	}
	stop := context.AfterFunc(n.lifetime, cancel)
	return ctx, func() { stop(); cancel() }
}

// interruption returns why a call was cut short, or nil if it was not.
func (n *Node) interruption(ctx context.Context) error {
	if n.lifetime.Err() != nil {
		return ErrClosed
	}
	return context.Cause(ctx)
}
