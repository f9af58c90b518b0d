package adapter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	"k8s.io/kubelet/config/v1beta1"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourceupdates"

	"github.com/berth/berth"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/history"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/pool"
	"github.com/berth/berth/metrics"
	"github.com/berth/berth/state/kubeletfiles"
	"github.com/berth/berth/topology"
)

// creationGrace is how long a container's creation is waited for. The kubelet does not say when one has failed.
const creationGrace = 30 * time.Second

// open returns a manager that lacks only its cgroup half.
func open(ctx context.Context, options Options, sysfs fs.FS, pluginDir string) (*core, error) {
	var config berth.Config
	if err := berthconfig.Follow(&config, options.BerthConfig); err != nil {
		return nil, err
	}
	watcher := topology.NewWatcher(sysfs)
	machine, err := watcher.Machine(ctx)
	if err != nil {
		return nil, err
	}
	config.Machine = machine
	m := &core{
		options: options, sysfs: sysfs, watcher: watcher, nudge: make(chan struct{}, 1), updates: make(chan resourceupdates.Update),
		prepared: map[containerKey]berth.ContainerOptions{}, drivers: sets.New[string](),
		quotasDue: sets.New[types.UID](), cgroupsInChange: sets.New[types.UID](),
	}
	m.cgroupChanged.L = &m.mu
	files := kubeletfiles.Dirs{Root: options.NodeConfig.KubeletRootDir, DevicePlugins: pluginDir}
	config.StateDir, config.KubeletFiles = options.StateDir, berth.KubeletFiles{Dirs: files, Import: true, Mirror: true}
	config.Devices.Dir, config.Runtime = pluginDir, mover{m}
	config.Host = host{m}
	config.ReloadMachine = m.usableMachine
	config.FollowHints = options.FollowHints
	config.AlignClaims = options.AlignClaims
	m.isolation = m.newIsolation()
	config.CheckClass = m.isolation.CheckClass
	config.DRA = dra.Config{Claims: claimSource{m}, DriverGone: m.wipeSlices}
	// The kubelet lists a pod before it admits it, and the runtime a container once it is created. So
	// neither needs a grace, and a pod that a later admission handler rejects is freed by the next sweep.
	config.AdmissionGrace, config.StartGrace = time.Nanosecond, creationGrace

	own := policies(options.NodeConfig)
	err = pool.Follow(ctx, &config, pool.Source{
		Own:         func() *v1beta1.KubeletConfiguration { return own },
		File:        filepath.Join(files.Root, pool.Delivered),
		IsDelivered: true,
	})
	if err != nil {
		return nil, err
	}

	stored, _, err := ledger.Inspect(config.StateDir)
	hasLedger := !errors.Is(err, fs.ErrNotExist)
	if m.isNew = !hasLedger && !files.Exist(); hasLedger && files.Supersede(cmp.Or(stored, &ledger.Snapshot{})) {
		aside := fmt.Sprintf("%s.outdated-%d", config.StateDir, time.Now().UnixNano())
		klog.FromContext(ctx).Info("A stock kubelet has run since Berth last did, so its state files are imported again", "setAside", aside)
		if err := os.Rename(config.StateDir, aside); err != nil {
			return nil, fmt.Errorf("set the outdated state aside: %w", err)
		}
	}
	if m.node, err = berth.Open(ctx, config); err != nil {
		return nil, err
	}
	// Before anything is granted, the files must show that they have been imported.
	if err := kubeletfiles.Export(m.node.Snapshot(), files); err != nil && files.Supersede(&ledger.Snapshot{}) {
		return nil, errors.Join(err, m.node.Close())
	}
	if options.HistoryBytes >= 0 {
		dir := filepath.Join(config.StateDir, history.Folder)
		m.recorder, err = history.NewRecorder(m.node, history.Config{Dir: dir, MaxBytes: options.HistoryBytes})
		if err != nil {
			return nil, errors.Join(err, m.node.Close())
		}
	}
	m.config, m.collector = config, metrics.NewCollector(m.node, metrics.InKubelet())
	return m, nil
}

// policies returns the kubelet's configuration as its file would have it.
func policies(node cm.NodeConfig) *v1beta1.KubeletConfiguration {
	cpuOf := func(reserved v1.ResourceList) map[string]string {
		return map[string]string{"cpu": reserved.Cpu().String()}
	}
	file := &v1beta1.KubeletConfiguration{
		CPUManagerPolicy: node.CPUManagerPolicy, CPUManagerPolicyOptions: node.CPUManagerPolicyOptions,
		ReservedSystemCPUs: node.ReservedSystemCPUs.String(), KubeReserved: cpuOf(node.KubeReserved), SystemReserved: cpuOf(node.SystemReserved),
		MemoryManagerPolicy: node.MemoryManagerPolicy, TopologyManagerPolicy: node.TopologyManagerPolicy,
		TopologyManagerScope: node.TopologyManagerScope, TopologyManagerPolicyOptions: node.TopologyManagerPolicyOptions,
		FeatureGates: map[string]bool{string(features.PodLevelResourceManagers): utilfeature.DefaultFeatureGate.Enabled(features.PodLevelResourceManagers)},
	}
	for _, reserved := range node.MemoryManagerReservedMemory {
		file.ReservedMemory = append(file.ReservedMemory, v1beta1.MemoryReservation(reserved))
	}
	return file
}
