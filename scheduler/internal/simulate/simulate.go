// Package simulate runs Kubernetes' own scheduler, with Berth's plugin, on a snapshot of a cluster.
//
// The scheduler has a fake client, so nothing can reach the cluster. It has no loop either: the caller hands it one
// pod at a time, and each pod is admitted by its node before the next is judged. Nothing is preempted.
package simulate

import (
	"context"
	"errors"
	"fmt"
	goruntime "runtime"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/util/compatibility"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	configv1 "k8s.io/kube-scheduler/config/v1"
	fwk "k8s.io/kube-scheduler/framework"
	kubescheduler "k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/berth/berth/scheduler"
	"github.com/berth/berth/scheduler/internal/snapshot"
	"github.com/berth/berth/scheduler/internal/stock"
	"github.com/berth/berth/scheduler/internal/views"
)

// SchedulerName is berth-scheduler's in the chart.
const SchedulerName = "berth-scheduler"

// nodesPerThread is how many nodes make another thread worth its cost.
const nodesPerThread = 100

// Emulate gives the process the feature gates of an API server's version, as berth-scheduler has them. It must come
// before any other call. It returns a notice if this program cannot behave as that version.
func Emulate(server *version.Version) (notices []string, _ error) {
	own := compatibility.DefaultBuildEffectiveVersion().EmulationVersion()
	emulated := server
	if server.LessThan(stock.OldestServer) {
		emulated = stock.OldestServer
	} else if server.GreaterThan(own) {
		emulated = own
	}
	if emulated != server {
		notices = []string{fmt.Sprintf("the cluster has Kubernetes %v, and pods are judged as by the scheduler of %v", server, emulated)}
	}
	return notices, utilfeature.DefaultMutableFeatureGate.SetEmulationVersion(emulated)
}

// A Scheduler is not safe for concurrent use.
type Scheduler struct {
	core      *kubescheduler.Scheduler
	framework framework.Framework
	nodes     *schedulercache.Snapshot
	berth     views.Plugin
	client    *fake.Clientset
	logger    klog.Logger
}

// Start returns a scheduler that has the cluster's nodes and pods. Its goroutines end with ctx.
func Start(ctx context.Context, cluster *snapshot.Cluster) (*Scheduler, error) {
	s := &Scheduler{nodes: schedulercache.NewEmptySnapshot(), logger: klog.FromContext(ctx)}
	s.client = fake.NewSimpleClientset()
	if err := s.store(cluster); err != nil {
		return nil, err
	}
	profile, err := defaultProfile()
	if err != nil {
		return nil, err
	}
	factory := informers.NewSharedInformerFactory(s.client, 0)
	noEvents := func(string) events.EventRecorderLogger { return &events.FakeRecorder{} }
	s.core, err = kubescheduler.New(ctx, s.client, factory, nil, noEvents,
		kubescheduler.WithProfiles(profile),
		kubescheduler.WithNodeInfoSnapshot(s.nodes),
		kubescheduler.WithParallelism(int32(min(1+len(cluster.Nodes)/nodesPerThread, goruntime.GOMAXPROCS(0)))),
		kubescheduler.WithFrameworkOutOfTreeRegistry(frameworkruntime.Registry{
			scheduler.Name: s.newBerth,
			limiterName:    newLimiter,
		}),
	)
	if err != nil {
		return nil, fmt.Errorf("make a scheduler: %w", err)
	}
	s.framework = s.core.Profiles[SchedulerName]
	factory.Start(ctx.Done())
	if err := factory.WaitForCacheSyncWithContext(ctx).AsError(); err != nil {
		return nil, err
	}
	if err := s.core.WaitForHandlersSync(ctx); err != nil {
		return nil, err
	}
	for _, node := range cluster.Nodes {
		err = errors.Join(err, s.addToCache(node))
	}
	return s, errors.Join(err, s.settle(cluster.Nodes...), context.Cause(ctx))
}

// defaultProfile is berth-scheduler's, with the limiter.
func defaultProfile() (config.KubeSchedulerProfile, error) {
	var versioned configv1.KubeSchedulerConfiguration
	versioned.Profiles = []configv1.KubeSchedulerProfile{{SchedulerName: new(SchedulerName)}}
	scheme.Scheme.Default(&versioned)
	profile := &versioned.Profiles[0]
	scheduler.Enable(profile)
	profile.Plugins.PreFilter.Enabled = append(profile.Plugins.PreFilter.Enabled, configv1.Plugin{Name: limiterName})
	var internal config.KubeSchedulerConfiguration
	if err := scheme.Scheme.Convert(&versioned, &internal, nil); err != nil {
		return config.KubeSchedulerProfile{}, err
	}
	return internal.Profiles[0], nil
}

func (s *Scheduler) newBerth(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	factory := &scheduler.Factory{DynamicResources: stock.NewDynamicResources}
	return factory.New(ctx, args, simulation{handle, s})
}

// A simulation is a views.Simulation.
type simulation struct {
	fwk.Handle

	scheduler *Scheduler
}

func (s simulation) Attach(plugin views.Plugin) { s.scheduler.berth = plugin }

// AddNodes adds some that the cluster does not have, with their pods and their slices. Each call takes time in
// proportion to all the nodes.
func (s *Scheduler) AddNodes(ctx context.Context, nodes []*snapshot.Node) error {
	for _, node := range nodes {
		if err := s.addSlices(ctx, node.Slices); err != nil {
			return err
		}
		if err := s.addToCache(node); err != nil {
			return err
		}
	}
	return s.settle(nodes...)
}

// Node returns one that has been added, or nil. The result follows the node's later changes.
func (s *Scheduler) Node(name string) fwk.NodeInfo {
	info, _ := s.nodes.Get(name) // the error says only that it is missing
	return info
}

func (s *Scheduler) addToCache(node *snapshot.Node) error {
	s.core.Cache.AddNode(s.logger, node.Node)
	s.berth.Publish(node.Name, node.State, node.View)
	for _, pod := range node.Pods {
		if err := s.core.Cache.AddPod(s.logger, pod); err != nil {
			return err
		}
	}
	return nil
}

// settle has the nodes admit the pods that their views do not show yet.
func (s *Scheduler) settle(nodes ...*snapshot.Node) error {
	if err := s.core.Cache.UpdateSnapshot(s.logger, s.nodes); err != nil {
		return err
	}
	for _, node := range nodes {
		info, err := s.nodes.Get(node.Name)
		if err != nil {
			return err
		}
		s.berth.Settle(info)
	}
	return nil
}
