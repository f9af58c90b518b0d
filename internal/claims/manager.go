// Package claims is the gRPC edge to DRA drivers. It prepares a ResourceClaim for its first user on the
// node, and unprepares it after its last.
//
// A claim's phase, devices and users are one record in the ledger. Each change is conditional on the
// revision that was read, and the record says what is about to be asked of a driver before it is.
// Drivers are not trusted: every call has a deadline, holds no lock, and has its reply checked.
package claims

import (
	"cmp"
	"context"
	"sync"
	"time"

	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"k8s.io/utils/clock"

	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/internal/broadcast"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/pluginwatch"
)

// defaultTimeout is the kubelet's.
const defaultTimeout = 45 * time.Second

// Manager looks after the claims and drivers of one node. It is safe for concurrent use.
type Manager struct {
	config dra.Config
	store  *ledger.Store
	clock  clock.Clock
	health healthBook

	started chan struct{}
	arrived broadcast.Signal // a driver has connected
	tasks   sync.WaitGroup

	mu      sync.Mutex
	running context.Context //nolint:containedctx // Run's: connections outlive the calls that register them
	// instances are oldest first. Several may serve one driver, as during an upgrade.
	instances       []*instance
	pendingRemovals map[string]pendingRemoval // by driver
}

// New returns a manager that does nothing until it is run. It calls healthChanged after each change
// to a device's health.
func New(config dra.Config, store *ledger.Store, clock clock.Clock, healthChanged func()) *Manager {
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	config.GoneAfter = cmp.Or(config.GoneAfter, dra.DefaultGoneAfter)
	return &Manager{
		config: config, store: store, clock: clock,
		health:  healthBook{clock: clock, changed: healthChanged, byDriver: map[string]map[deviceName]report{}},
		started: make(chan struct{}), pendingRemovals: map[string]pendingRemoval{},
	}
}

// Run accepts drivers, and tears down the claims that have no users, until ctx ends. It returns once
// all its goroutines have, and can be called once.
func (m *Manager) Run(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	m.mu.Lock()
	m.running = ctx
	close(m.started)
	m.tasks.Go(func() { m.tearDownRegularly(ctx) })
	m.tasks.Go(func() { m.health.expireRegularly(ctx) })
	m.mu.Unlock()

	if m.config.WatchDir != "" {
		err = pluginwatch.Watcher{Dir: m.config.WatchDir, Type: registration.DRAPlugin, Timeout: m.config.Timeout, Register: m.registerWatched}.Run(ctx)
	} else {
		<-ctx.Done()
	}
	m.mu.Lock()
	cancel() // under the lock, so that no task starts from here on
	m.mu.Unlock()
	m.tasks.Wait()
	return err
}

// count reports a host's call, also for a pod without claims, as the kubelet does.
func (m *Manager) count(operation string, began time.Time, err *error) {
	m.store.Emit(ledger.Event{Kind: ledger.ClaimsHandled, Method: operation, Duration: time.Since(began), Err: *err})
}

// The pauses between tries of what must succeed in the end.
const (
	firstRetry   = 100 * time.Millisecond
	longestRetry = 30 * time.Second
)

// persist tries until it succeeds or ctx ends. A driver's arrival cuts a pause short.
func (m *Manager) persist(ctx context.Context, try func() error, failed func(error)) {
	for pause := firstRetry; ; pause = min(2*pause, longestRetry) {
		arrived := m.arrived.Next()
		err := try()
		if err == nil || ctx.Err() != nil {
			return
		}
		failed(err)
		select {
		case <-ctx.Done():
			return
		case <-arrived:
		case <-time.After(pause):
		}
	}
}
