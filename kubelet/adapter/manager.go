// Package adapter puts Berth behind the kubelet's cm.ContainerManager.
//
// CPUs, memory, devices and claims come from a [berth.Node]. The cgroup half is the kubelet's own
// container manager, which is shown no admission. docs/kubelet.md shows how a fork uses it.
//
// The package compiles against Kubernetes 1.37, and with the build tag kube136 against 1.36.
// The files kube137.go and kube136.go have all that differs.
package adapter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/server/healthz"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	internalapi "k8s.io/cri-api/pkg/apis"
	"k8s.io/klog/v2"
	deviceapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/kubernetes/pkg/kubelet/cadvisor"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourceupdates"
	"k8s.io/kubernetes/pkg/kubelet/config"
	"k8s.io/kubernetes/pkg/kubelet/status"
	"k8s.io/mount-utils"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/history"
	"github.com/berth/berth/isolation"
	"github.com/berth/berth/metrics"
	"github.com/berth/berth/topology"
)

// Options are cm.NewContainerManager's arguments, and Berth's own.
type Options struct {
	NodeConfig cm.NodeConfig
	Mounter    mount.Interface
	CAdvisor   cadvisor.Interface
	FailSwapOn bool
	Recorder   record.EventRecorder
	// Client is first called after New has returned. It is nil, or returns nil, in a standalone kubelet.
	Client func() clientset.Interface

	// StateDir defaults to berth in the kubelet's root.
	StateDir string
	// Socket is where Berth's own podresources server answers, with Watch and Fit. The default is
	// pod-resources/berth.sock in the kubelet's root.
	Socket string
	// AlignClaims has a strict topology policy refuse a pod that cannot be aligned with the devices of its DRA claims,
	// which a kubelet would admit. Without it, that alignment is a preference.
	AlignClaims bool
	// FollowHints gives each pod the place that berth-scheduler has planned for it. Set it only in a cluster
	// that has the chart's admission policy berth-hints. The chart itself turns hints on for the nodes of its pools.
	FollowHints bool
	// BerthConfig, if set, is the path of a BerthConfiguration, which defines classes. Changes to it are picked up.
	BerthConfig string
	// HistoryBytes bounds the history in the state folder. The default is 16 MiB; a negative value turns it off.
	HistoryBytes int64
}

// Manager is a cm.ContainerManager.
type Manager struct{ *core }

// core is the part of a Manager that all versions of Kubernetes share. Its methods have the newest one's signatures.
type core struct {
	cgroupManager
	options   Options
	node      *berth.Node
	config    berth.Config
	collector *metrics.Collector
	recorder  *history.Recorder // nil if history is off
	sysfs     fs.FS
	watcher   *topology.Watcher
	isolation *isolation.Reconciler
	// runtimeName is only for the goroutine of runIsolation.
	runtimeName string
	isNew       bool // neither Berth nor a kubelet has left state here

	kubelet                 atomic.Pointer[kubeletView] // nil until Start
	failure                 atomic.Pointer[error]
	tasks                   sync.WaitGroup
	nudge                   chan struct{}
	updates                 chan resourceupdates.Update
	admissionWait, hintWait admissionWait
	resizes                 resizes

	mu       sync.Mutex
	prepared map[containerKey]berth.ContainerOptions // between two hooks of one creation
	drivers  sets.Set[string]                        // the DRA drivers that have ever registered
	// quotasDue are the pods that may have been pinned or unpinned since their quotas were set.
	quotasDue sets.Set[types.UID]
	// droppedSince is when each dropped resource was first reported to the kubelet.
	droppedSince map[v1.ResourceName]time.Time
	// cgroupsInChange are the pods that lockPodCgroup has locked, and cgroupChanged tells of each unlocking.
	cgroupsInChange sets.Set[types.UID]
	cgroupChanged   sync.Cond
}

var _ cm.ContainerManager = (*Manager)(nil)

// New opens Berth's state, which the first start takes from the kubelet's own files.
func New(ctx context.Context, options Options) (*Manager, error) {
	options.StateDir = cmp.Or(options.StateDir, filepath.Join(options.NodeConfig.KubeletRootDir, "berth"))
	options.Socket = cmp.Or(options.Socket, filepath.Join(options.NodeConfig.KubeletRootDir, "pod-resources", "berth.sock"))
	// The order matters: once the kubelet's device manager exists, it may write its file.
	m, err := open(ctx, options, os.DirFS("/"), deviceapi.DevicePluginPath)
	if err != nil {
		return nil, err
	}
	m.cgroupManager, err = newCgroupManager(ctx, options)
	if err != nil {
		return nil, errors.Join(err, m.node.Close())
	}
	return &Manager{m}, nil
}

// Node returns the node behind the manager, for reading: its state, and dry runs.
func (m *core) Node() *berth.Node { return m.node }

// Start starts the cgroup half, and then Berth, which runs until ctx ends or Close.
func (m *core) Start(ctx context.Context, node *v1.Node, activePods cm.ActivePodsFunc, getNode cm.GetNodeFunc,
	sourcesReady config.SourcesReady, statuses status.PodStatusProvider, runtime internalapi.RuntimeService, isolateStorage bool,
) error {
	err := m.isolateDeviceManager(func() error {
		return m.cgroupManager.Start(ctx, node, activePods, getNode, sourcesReady, noStatuses{}, runtime, isolateStorage)
	})
	if err != nil {
		return err
	}
	withdrawMetrics, err := m.publishMetrics()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	m.kubelet.Store(&kubeletView{stop: stop, activePods: activePods, sourcesReady: sourcesReady, statuses: statuses, runtime: runtime})
	m.sweep(ctx)

	m.tasks.Go(func() {
		if err := m.node.Run(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "Berth has stopped")
			m.failure.Store(&err)
		}
	})
	m.tasks.Go(func() { <-ctx.Done(); withdrawMetrics() })
	if m.recorder != nil {
		m.tasks.Go(func() { m.recorder.Run(ctx) })
	}
	m.tasks.Go(func() { m.runIsolation(ctx) })
	m.tasks.Go(func() { m.serve(ctx) })
	m.tasks.Go(func() { m.reconcileRegularly(ctx) })
	m.tasks.Go(func() { m.recordEvents(ctx) })
	m.tasks.Go(func() { m.reportHealthChanges(ctx) })
	m.tasks.Go(func() { m.wipeUnclaimedSlices(ctx) })
	return nil
}

// Close stops Berth, and brings the kubelet's own state files up to date. A kubelet that is killed
// instead loses nothing.
func (m *core) Close() error {
	if kubelet := m.kubelet.Load(); kubelet != nil {
		kubelet.stop()
	}
	m.tasks.Wait()
	return m.node.Close()
}

// GetNodeConfig reports the policies as off. Otherwise the kubelet would not pass on a resize of a pinned pod.
func (m *core) GetNodeConfig() cm.NodeConfig {
	config := m.cgroupManager.GetNodeConfig()
	config.CPUManagerPolicy = string(cpumanager.PolicyNone)
	config.KubeletRootDir = m.options.NodeConfig.KubeletRootDir
	return config
}

// GetHealthCheckers fails the kubelet's watchdog once Berth has stopped by itself.
func (m *core) GetHealthCheckers() []healthz.HealthChecker {
	return []healthz.HealthChecker{healthz.NamedCheck("berth", func(*http.Request) error {
		if err := m.failure.Load(); err != nil {
			return fmt.Errorf("berth has stopped: %w", *err)
		}
		return nil
	})}
}

func (m *core) client() clientset.Interface {
	if m.options.Client == nil {
		return nil
	}
	return m.options.Client()
}
