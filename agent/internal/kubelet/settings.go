package kubelet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/wholefile"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/topology"
)

const (
	// settingsFile is in the agent's state folder.
	settingsFile     = "kubelet.json"
	settingsInterval = 10 * time.Second
	settingsTimeout  = 10 * time.Second
)

// Settings are the parts of a kubelet's configuration that the agent follows. The JSON names are a stored format.
type Settings struct {
	ReservedCPUs  topology.Set `json:"reservedCPUs,omitempty"`
	ReservedCount int          `json:"reservedCount,omitempty"`
	// TopologyPolicy is empty if the kubelet's configuration has never been read.
	TopologyPolicy           topology.Policy `json:"topologyPolicy,omitempty"`
	TopologyScope            topology.Scope  `json:"topologyScope,omitempty"`
	PreferClosest            bool            `json:"preferClosest,omitempty"`
	PodLevelResourceManagers bool            `json:"podLevelResourceManagers,omitempty"`
}

func settingsOf(config berth.Config) Settings {
	return Settings{
		ReservedCPUs:             topology.SetOf(config.CPU.Reserved),
		ReservedCount:            config.CPU.ReservedCount,
		TopologyPolicy:           cmp.Or(config.Alignment.Policy, topology.PolicyNone),
		TopologyScope:            config.Alignment.Scope,
		PreferClosest:            config.Alignment.PreferClosest,
		PodLevelResourceManagers: config.PodLevelResourceManagers,
	}
}

// Policies returns those of an agent that has none of its own. They are strict only if the kubelet's are.
//
// The static policy needs a reserved CPU, also where the kubelet reserves none. That costs no pod its place,
// because the agent's own request already takes a part of one CPU from the node's total.
func (s Settings) Policies() *v1beta1.KubeletConfiguration {
	policies := &v1beta1.KubeletConfiguration{
		CPUManagerPolicy:             string(cpumanager.PolicyStatic),
		ReservedSystemCPUs:           s.ReservedCPUs.String(),
		SystemReserved:               map[string]string{"cpu": strconv.Itoa(max(s.ReservedCount, 1))},
		TopologyManagerPolicy:        string(s.TopologyPolicy),
		TopologyManagerScope:         string(s.TopologyScope),
		TopologyManagerPolicyOptions: map[string]string{"prefer-closest-numa-nodes": strconv.FormatBool(s.PreferClosest)},
		FeatureGates:                 map[string]bool{"PodLevelResourceManagers": s.PodLevelResourceManagers},
	}
	if cmp.Or(s.TopologyPolicy, topology.PolicyNone) == topology.PolicyNone {
		policies.TopologyManagerPolicy = string(topology.PolicyBestEffort)
	}
	return policies
}

// SettingsFollower has the kubelet's latest settings. It remembers them in a file, because the kubelet asks the
// API server before it shows them, and the agent must start while the API server is away.
type SettingsFollower struct {
	configz *Configz
	file    string
	latest  atomic.Pointer[reading]
	// stored is what the file has. Only one goroutine reads the settings.
	stored Settings
}

type reading struct {
	settings Settings
	err      error
}

// FollowSettings asks the kubelet once. Run goes on asking.
func FollowSettings(ctx context.Context, configz *Configz, stateDir string) *SettingsFollower {
	f := &SettingsFollower{configz: configz, file: filepath.Join(stateDir, settingsFile)}
	if err := f.load(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		klog.FromContext(ctx).Error(err, "Ignoring the kubelet's remembered settings", "file", f.file)
	}
	f.latest.Store(&reading{settings: f.stored})
	f.read(ctx)
	return f
}

// Settings never waits. With an error, which says why the kubelet could not be asked, they are the last that were read.
// If none ever were, they have at most the number of CPUs that the Node shows as not allocatable.
func (f *SettingsFollower) Settings() (Settings, error) {
	latest := f.latest.Load()
	return latest.settings, latest.err
}

// Run returns when ctx ends.
func (f *SettingsFollower) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(settingsInterval):
		}
		f.read(ctx)
	}
}

func (f *SettingsFollower) read(ctx context.Context) {
	logger := klog.FromContext(ctx)
	ctx, cancel := context.WithTimeout(ctx, settingsTimeout)
	defer cancel()
	last := f.latest.Load()
	config, err := f.configz.Policies(ctx)
	if err != nil {
		if fmt.Sprint(err) != fmt.Sprint(last.err) {
			logger.Error(err, "Going on without the kubelet's latest settings")
		}
		f.latest.Store(&reading{settings: f.orFromNode(last.settings), err: err})
		return
	}
	settings := settingsOf(config)
	f.latest.Store(&reading{settings: settings})
	if err := f.store(settings); err != nil {
		logger.Error(err, "Cannot remember the kubelet's settings", "file", f.file)
	}
}

// orFromNode returns the settings if they were read from the kubelet, and otherwise what the Node shows of them.
func (f *SettingsFollower) orFromNode(settings Settings) Settings {
	node := f.configz.node
	if settings.TopologyPolicy != "" || node == nil {
		return settings
	}
	milliCPU := node.Status.Capacity.Cpu().MilliValue() - node.Status.Allocatable.Cpu().MilliValue()
	return Settings{ReservedCount: int((milliCPU + 999) / 1000)}
}

func (f *SettingsFollower) load() error {
	text, err := os.ReadFile(f.file)
	if err != nil {
		return err
	}
	var settings Settings
	if err := json.Unmarshal(text, &settings); err != nil {
		return err
	}
	if _, err := kubeletconfig.From(settings.Policies()); err != nil {
		return err
	}
	f.stored = settings
	return nil
}

func (f *SettingsFollower) store(settings Settings) error {
	if reflect.DeepEqual(settings, f.stored) {
		return nil
	}
	text, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	if err := wholefile.Write(f.file, text); err != nil {
		return err
	}
	f.stored = settings
	return nil
}
