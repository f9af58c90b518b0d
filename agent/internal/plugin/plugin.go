// Package plugin is the NRI plugin: it tells a berth.Node what the runtime does, and the runtime where
// containers belong.
//
// The runtime holds a lock during each request, and drops a plugin that takes too long. So no handler
// waits for a move, and each has a deadline. The rest is the reconciliation's, which runs beside them.
package plugin

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/kubelet"
)

const (
	// Name is what a runtime's required_plugins knows the agent by.
	Name = "berth"
	// index puts it late among the plugins.
	index          = "90"
	reconnectPause = time.Second
)

var errDisconnected = errors.New("not connected to the container runtime")

// Specs is the source of manifests; see specs.Informer.
type Specs interface {
	Complete() bool
	Get(types.UID) *v1.Pod
	Await(context.Context, types.UID) *v1.Pod
}

// Config is what the plugin works with.
type Config struct {
	// Node lacks only what the plugin itself supplies.
	Node    berth.Config
	Socket  string
	Specs   Specs
	Kubelet kubelet.Client
	// Sysfs, if set, is the root that Node.Machine was read from. It is watched for CPU hotplug.
	Sysfs fs.FS
	// CRI, if set, moves containers on a runtime that takes no updates outside a reply.
	CRI runtimeapi.RuntimeServiceClient
}

// Plugin is safe for concurrent use.
type Plugin struct {
	config Config
	node   *berth.Node
	logger klog.Logger
	nudge  chan struct{}
	// onlineCPUs is the kernel's list as it was last followed. Only the reconciliation touches it.
	onlineCPUs string

	connection atomic.Pointer[connection] // nil while there is none
	hasCRI     atomic.Bool                // Config.CRI is set, and was reached at the last try

	mu         sync.Mutex
	synced     bool                       // the maps have been filled from the runtime's own lists
	sandboxes  map[string]*api.PodSandbox // by id; those that have not stopped
	containers map[string]*container      // by id; likewise
	admitting  map[types.UID]int          // sandboxes whose admission is under way
	// waitingSince is when a pod first had a container held back for its neighbours.
	waitingSince map[types.UID]time.Time
}

type container struct {
	berth.RunningContainer
	started bool
	// found is its cpuset at the last synchronisation.
	found *api.LinuxCPU
	// replied is the last move that a reply has carried since it started.
	replied *berth.Move
}

// Open opens the node.
func Open(ctx context.Context, config Config) (*Plugin, error) {
	p := &Plugin{
		config: config, logger: klog.FromContext(ctx), nudge: make(chan struct{}, 1),
		admitting: map[types.UID]int{}, waitingSince: map[types.UID]time.Time{},
	}
	node := config.Node
	if err := guardClasses(&node); err != nil {
		return nil, err
	}
	node.Host = host{p}
	node.Runtime, node.MoveTimeout = mover{p}, -1
	node.RunningPods, node.AdoptAtFirstStart = p.pinnedPods, true
	// The plugin's lists have a sandbox or a container as soon as the node hears of it.
	node.AdmissionGrace = time.Nanosecond
	var err error
	p.node, err = berth.Open(ctx, node)
	return p, err
}

// Node is for reading, and for closing after Run.
func (p *Plugin) Node() *berth.Node { return p.node }

// Healthy returns why the plugin cannot do its work, or nil.
func (p *Plugin) Healthy() error {
	runtime := p.connection.Load()
	if runtime == nil {
		return errDisconnected
	}
	if !runtime.takesUnasked && p.config.CRI != nil && !p.hasCRI.Load() {
		return errors.New("nothing answers on --runtime-socket")
	}
	return nil
}

// Run keeps the plugin connected and the node right until ctx ends.
func (p *Plugin) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.node.Run(ctx) })
	group.Go(func() error { p.reconcileRegularly(ctx); return nil })
	group.Go(func() error {
		for {
			if err := p.serve(ctx); ctx.Err() == nil {
				p.logger.Info("No connection to the container runtime; trying again", "socket", p.config.Socket, "cause", err)
			}
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(reconnectPause):
			}
		}
	})
	return group.Wait()
}
