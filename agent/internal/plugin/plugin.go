// Package plugin is the NRI plugin: it tells a berth.Node what the runtime does, and the runtime where
// containers belong.
//
// The runtime holds a lock during each request, and drops a plugin that takes too long. So no handler
// waits for a move, and each has a deadline. The rest is the reconciliation's, which runs beside them.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/cgroups"
	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/agent/kubehost"
	"github.com/berth/berth/isolation"
)

const (
	// Name is what a runtime's required_plugins knows the agent by.
	Name = "berth"
	// index puts it late among the plugins.
	index = "90"
)

var errDisconnected = errors.New("not connected to the container runtime")

// Specs is the source of manifests; see kubehost.Pods and stops.FindSlow.
type Specs interface {
	kubehost.Manifests
	Await(context.Context, types.UID) *v1.Pod
	SlowToStop(context.Context) *v1.Pod
}

// Config is what the plugin works with.
type Config struct {
	// Node lacks only what the plugin itself supplies. It must have its Machine.
	Node berth.Config
	// HasOwnPolicies is false if the node's policies are to follow KubeletSettings, and PoolFile if that is set.
	HasOwnPolicies bool
	PoolFile       string
	// KubeletSettings must not wait; see kubelet.SettingsFollower.
	KubeletSettings func() (kubelet.Settings, error)

	Socket  string
	Specs   Specs
	Kubelet kubelet.Client
	Claims  *kubelet.ClaimLocator
	Cgroups cgroups.Tree
	// Isolation says where the kernel's files are. The plugin adds the rest.
	Isolation isolation.Config
	// CRI, if set, moves containers on a runtime that takes no updates outside a reply. Release needs it on any runtime.
	CRI *kubehost.CRI
}

// Plugin is safe for concurrent use.
type Plugin struct {
	config    Config
	node      *berth.Node
	logger    klog.Logger
	nudge     chan struct{}
	quotas    podQuotas
	isolation *isolation.Reconciler

	// hasCaughtUp is set once a reconciliation has seen all pods. Only the reconciliation touches it.
	hasCaughtUp bool

	connection atomic.Pointer[connection] // nil while there is none
	awaitedPod atomic.Pointer[v1.Pod]     // the one for whose stop the connection is put off
	criFault   atomic.Pointer[error]      // nil while Config.CRI is taken for the connected runtime's

	mu         sync.Mutex
	synced     bool                       // the maps have been filled from the runtime's own lists
	sandboxes  map[string]*api.PodSandbox // by id; those that have not stopped
	containers map[string]*container      // by id; likewise
	admitting  map[types.UID]int          // sandboxes whose admission is under way
	// waitingSince is when a pod first had a container held back for its neighbours.
	waitingSince map[types.UID]time.Time
	// shortfalls say why pods did not get what they ask for in the last reconciliation.
	shortfalls map[types.UID]string
	// refusals say why the last creation of a pod's container was failed.
	refusals map[types.UID]error
}

type container struct {
	berth.RunningContainer
	// preparing is set while the handler of its creation tells the ledger about it.
	preparing bool
	started   bool
	// restarts is the kubelet's count of the instances before this one.
	restarts int
	// cgroupsPath is as in its OCI spec.
	cgroupsPath string
	// size is what the runtime has been asked to give it.
	size size
	// found is its cpuset at the last synchronisation.
	found *api.LinuxCPU
	// isUntouched is set from the synchronisation until its first update.
	isUntouched bool
	// replied is the last move that a reply has carried since it started.
	replied *berth.Move
}

// Open opens the node.
func Open(ctx context.Context, config Config) (*Plugin, error) {
	p := &Plugin{
		config: config, logger: klog.FromContext(ctx), nudge: make(chan struct{}, 1),
		admitting: map[types.UID]int{}, waitingSince: map[types.UID]time.Time{}, refusals: map[types.UID]error{},
	}
	p.quotas.init()
	p.isolation = p.newIsolation()
	node := config.Node
	if err := p.configure(ctx, &node); err != nil {
		return nil, err
	}
	node.Host = newHost(p)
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
	awaited := p.awaitedPod.Load()
	switch {
	case runtime == nil && awaited != nil:
		const reason = "until then a new NRI plugin would keep all containers from starting"
		return fmt.Errorf("%w: waiting for pod %v to stop, because %s", errDisconnected, klog.KObj(awaited), reason)
	case runtime == nil:
		return errDisconnected
	case runtime.takesUnasked:
		return nil
	default:
		return p.criError()
	}
}

// Run keeps the plugin connected and the node right until ctx ends.
func (p *Plugin) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.node.Run(ctx) })
	group.Go(func() error { p.reconcileRegularly(ctx); return nil })
	group.Go(func() error { p.isolation.Run(ctx, p.node); return nil })
	group.Go(func() error { p.stayConnected(ctx); return nil })
	return group.Wait()
}
