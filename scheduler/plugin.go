// Package scheduler is a kube-scheduler plugin that sends a pod only to a node that will admit it. It runs the
// node's own planner on the view that berth-agent publishes. docs/scheduler.md has its set-up and limits.
//
// For a pod with DRA claims it also chooses the devices' NUMA nodes, and has the stock allocator take them; see steer.go.
//
// The plugin keeps no list of pods. It uses the scheduler's cache, which has each reserved or bound pod until the
// bind fails or the pod ends. It adds to a node's view the pods that the view does not show yet; see forecast.go.
package scheduler

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/scheduler/internal/views"
)

// Name is the plugin's, in a KubeSchedulerConfiguration.
const Name = "Berth"

// arguments are the plugin's, in a profile's pluginConfig.
type arguments struct {
	metav1.TypeMeta `json:",inline"`

	// RequireView keeps pods that need a place off every node without a view, even one that has no Berth.
	RequireView bool `json:"requireView,omitempty"`
}

// Factory makes the plugin for each profile of one scheduler. They share what they know of the nodes.
// It is a prometheus.Collector. The zero value is ready.
type Factory struct {
	// DynamicResources lets the plugin steer claims. Without it, their devices stay unknown until the node has the pod.
	// With it, the plugin must come before the stock one under reserve, as [Enable] has it.
	DynamicResources NewDynamicResources

	mu      sync.Mutex
	cluster atomic.Pointer[cluster]
}

// NewDynamicResources makes a copy of the stock plugin DynamicResources on the given handle, as in cmd/berth-scheduler.
type NewDynamicResources func(context.Context, fwk.Handle) (fwk.Plugin, error)

type plugin struct {
	*cluster

	args   arguments
	handle fwk.Handle
}

var _ interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
	fwk.PostFilterPlugin
	fwk.PreScorePlugin
	fwk.ScorePlugin
	fwk.ReservePlugin
	fwk.BindPlugin
	fwk.PostBindPlugin
	fwk.SignPlugin
	fwk.EnqueueExtensions
} = (*plugin)(nil)

// New is for app.WithPlugin. The first call starts goroutines, which end with ctx.
func (f *Factory) New(ctx context.Context, rawArgs runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	args, err := decodeArgs(rawArgs)
	if err != nil {
		return nil, fmt.Errorf("the arguments of the plugin %s: %w", Name, err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	simulation, isSimulated := handle.(views.Simulation)
	if f.cluster.Load() == nil {
		c := newCluster(handle.SharedInformerFactory(), handle)
		c.dra, err = newClaimReader(ctx, handle, f.DynamicResources)
		if err == nil && !isSimulated {
			err = c.start(ctx, handle.KubeConfig())
		}
		if err != nil {
			return nil, fmt.Errorf("the plugin %s: %w", Name, err)
		}
		f.cluster.Store(c)
	}
	p := &plugin{cluster: f.cluster.Load(), args: args, handle: handle}
	if isSimulated {
		p.markListed()
		simulation.Attach(simulated{p})
	}
	return p, nil
}

func decodeArgs(raw runtime.Object) (args arguments, err error) {
	switch raw := raw.(type) {
	case nil:
	case *runtime.Unknown:
		err = yaml.UnmarshalStrict(raw.Raw, &args)
	default:
		err = errors.New("they are not plain JSON or YAML")
	}
	return args, err
}

func (*plugin) Name() string { return Name }
