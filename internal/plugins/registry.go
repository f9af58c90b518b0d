// Package plugins is the gRPC edge to device plugins (deviceplugin/v1beta1). It keeps the ledger's
// inventory in step with their lists, and makes the calls that an admission needs.
//
// Plugins are not trusted: every call has a deadline, holds no lock, and has its reply checked.
package plugins

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"k8s.io/utils/clock"

	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/broadcast"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/pluginwatch"
	"github.com/berth/berth/topology"
)

const (
	defaultTimeout = 30 * time.Second
	// dropAfter is how long a resource outlives its plugin in the node's capacity.
	dropAfter = 5 * time.Minute
)

// Registry tracks the plugins of one node. It is safe for concurrent use.
type Registry struct {
	config  plugin.Config
	store   *ledger.Store
	clock   clock.Clock
	changed *broadcast.Signal

	started   chan struct{}
	following sync.WaitGroup

	mu           sync.Mutex
	running      context.Context //nolint:containedctx // Run's: connections outlive the calls that register them
	stopped      bool
	lastInstance uint64
	// instances are the connected plugins, oldest first. Several may serve one resource, as during
	// an upgrade; the newest that has sent a list then speaks for it.
	instances []*instance
}

// NewRegistry returns a registry that does nothing until it is run. It raises changed after each
// change to any resource's devices or health.
func NewRegistry(config plugin.Config, store *ledger.Store, clock clock.Clock, changed *broadcast.Signal) *Registry {
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	return &Registry{config: config, store: store, clock: clock, changed: changed, started: make(chan struct{})}
}

// Run accepts plugins until ctx ends, and returns once all its goroutines have. It can be called once.
func (r *Registry) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	r.mu.Lock()
	r.running = ctx
	close(r.started)
	r.mu.Unlock()

	group.Go(func() error { r.dropAbandoned(ctx); return nil })
	if r.config.Dir != "" && ctx.Err() == nil {
		group.Go(func() error { return r.serveRegistration(ctx) })
	}
	if r.config.WatchDir != "" && ctx.Err() == nil {
		watcher := pluginwatch.Watcher{Dir: r.config.WatchDir, Type: registration.DevicePlugin, Timeout: r.config.Timeout, Register: r.registerWatched}
		group.Go(func() error { return watcher.Run(ctx) })
	}
	err := group.Wait()
	r.mu.Lock()
	r.stopped = true
	r.mu.Unlock()
	r.following.Wait()
	return err
}

// publish brings a resource's inventory up to date. It looks at the instances within the
// transaction, so that of two calls, the later never publishes the older list.
func (r *Registry) publish(ctx context.Context, resource v1.ResourceName) {
	r.store.CleanUp(ctx, func(tx *ledger.Tx) {
		pool, offered := tx.Usage().Pool(resource)
		switch current := r.currentList(resource, tx.Allocatable().Layout); {
		case current != nil && current != pool.Inventory:
			tx.SetInventory(current)
		case current == nil && !offered:
			tx.SetInventory(&ledger.Inventory{Resource: resource})
		case current == nil && pool.Connected():
			tx.SetInventory(pool.Disconnected())
		}
	})
	r.changed.Raise()
}

func (r *Registry) currentList(resource v1.ResourceName, layout *topology.Layout) *ledger.Inventory {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, in := range slices.Backward(r.instances) {
		if in.resource == resource && in.list != nil {
			return in.inventory(layout)
		}
	}
	return nil
}

// dropAbandoned takes each resource out of the node's capacity once its plugin has been gone for long.
func (r *Registry) dropAbandoned(ctx context.Context) {
	// Each disconnection makes a new inventory, so a plugin that comes and goes starts the time anew.
	var deadlines map[*ledger.Inventory]time.Time
	for ctx.Err() == nil {
		changed, now, wait := r.changed.Next(), r.clock.Now(), dropAfter
		pending := map[*ledger.Inventory]time.Time{}
		for _, pool := range r.store.Snapshot().Usage().Devices {
			if pool.Connected() || pool.Dropped {
				continue
			}
			deadline := cmp.Or(deadlines[pool.Inventory], now.Add(dropAfter))
			if deadline.After(now) {
				pending[pool.Inventory], wait = deadline, min(wait, deadline.Sub(now))
			} else {
				r.drop(ctx, pool.Inventory)
			}
		}
		deadlines = pending
		timer := r.clock.NewTimer(wait)
		select {
		case <-ctx.Done():
		case <-changed:
		case <-timer.C():
		}
		timer.Stop()
	}
}

func (r *Registry) drop(ctx context.Context, abandoned *ledger.Inventory) {
	r.store.CleanUp(ctx, func(tx *ledger.Tx) {
		if pool, _ := tx.Usage().Pool(abandoned.Resource); pool.Inventory == abandoned {
			tx.SetInventory(&ledger.Inventory{Resource: abandoned.Resource, Dropped: true})
		}
	})
	r.changed.Raise()
}
