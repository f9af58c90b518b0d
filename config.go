package berth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/clock"

	"github.com/berth/berth/checkpoint"
	"github.com/berth/berth/class"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// DefaultMoveTimeout is the default of Config.MoveTimeout.
const DefaultMoveTimeout = 5 * time.Second

const (
	defaultAdmissionGrace = 2 * time.Minute
	defaultSweepInterval  = 10 * time.Second
)

// ErrInvalidConfig is wrapped by Open's errors about its Config, which name the field.
var ErrInvalidConfig = errors.New("invalid configuration")

// Config configures a Node. It needs StateDir, and Machine or ReloadMachine. Package kubeletconfig fills in
// the policies from a KubeletConfiguration.
type Config struct {
	Machine *topology.Machine
	// ReloadMachine, if set, makes the node follow CPU hotplug and changes of memory and huge pages. Run asks it
	// each second, and repairs the pods that no longer fit. Open asks it if Machine is nil.
	// For a real machine, use topology.NewWatcher(os.DirFS("/")).Machine.
	ReloadMachine func(context.Context) (*topology.Machine, error)
	// StateDir holds the checkpoint. It is created if need be, and only one Node can have it open.
	StateDir string

	CPU       cpumanager.Config
	Memory    memorymanager.Config
	Alignment topology.Alignment
	Devices   plugin.Config
	DRA       dra.Config
	// PodLevelResourceManagers is the kubelet's feature gate of that name. Without it, a pod with
	// pod-level resources gets no CPUs or memory pinned.
	PodLevelResourceManagers bool

	// FollowHints has a pod get the place that its annotation berth/place names. Whoever writes that annotation can
	// then cost other pods their places, so set it only where an admission policy leaves that to the scheduler.
	FollowHints bool

	// AlignClaims has the topology policy apply to the devices of [NearClaims] as to any others, so that a strict policy
	// refuses a pod that cannot be aligned with them. Without it, only a class with a strict policy of its own does.
	AlignClaims bool

	// Classes are policies that single pods can ask for. Package berthconfig reads them from a file.
	Classes class.Config
	// CheckClass, if set, refuses a class that the host cannot serve, at Open and at each change.
	CheckClass func(class.Class) error
	// ReloadPolicies, if set, is asked by Run twice a second. It gets the policies and classes that are in force, and
	// returns those that should be. An answer that it gives twice in a row is applied in one step, as by Reconfigure and
	// SetClasses. With a Runtime, running pods are then pinned if the new policies allow that.
	// After an error the last good answer stays in force; see Node.ReloadError.
	ReloadPolicies func(ctx context.Context, now planner.Config) (planner.Config, error)

	// Host, if set, is swept by Run: at its start, after each SweepInterval (by default 10 s), and before
	// a container starts on exclusive CPUs. See also Node.Sweep and Node.SweepSoon.
	Host          Host
	SweepInterval time.Duration
	// AdmissionGrace is how long a new pod or container may be missing from the host's lists before
	// a sweep treats it as gone. The default is 2 minutes. Without a Host, see Node.Release.
	AdmissionGrace time.Duration
	// StartGrace is the same for a container between PrepareContainer and ContainerStarted, which no
	// list can show. The default is AdmissionGrace.
	StartGrace time.Duration

	// Runtime, if set, is told by Run whenever a running container belongs elsewhere. That includes the containers
	// that Host lists for pods that were never admitted, which belong in the shared pool.
	Runtime Runtime
	// MoveTimeout is how long PrepareContainer waits for that. If it is negative, it does not; see Node.PendingMoves.
	MoveTimeout time.Duration

	// RunningPods is optional. It is asked after damage to the stored state what the host's containers run
	// on, so that this is adopted before anything more is granted. Open asks, with a deadline of
	// 10 s; after an error, Run asks each second. Until there is an answer, Admit asks too for a pod
	// that needs anything, and refuses it retryably.
	RunningPods func(context.Context) ([]RunningPod, error)
	// AdoptAtFirstStart has RunningPods asked for a StateDir that has never had a checkpoint too.
	AdoptAtFirstStart bool
	// KubeletFiles connects the node with a kubelet's own state files.
	KubeletFiles KubeletFiles

	// Clock and FS stand in for the real ones in tests. Plugins' deadlines always run on real time.
	Clock clock.Clock
	FS    checkpoint.FS
}

// ForPlanner returns the fields that decide places, from which a view can be made without a Node.
func (c *Config) ForPlanner() planner.Config {
	return planner.Config{
		Machine:                  c.Machine,
		CPU:                      c.CPU,
		Memory:                   c.Memory,
		Alignment:                c.Alignment,
		PodLevelResourceManagers: c.PodLevelResourceManagers,
		Classes:                  c.Classes,
		FollowHints:              c.FollowHints,
		AlignClaims:              c.AlignClaims,
	}
}

// SetPolicies sets the fields that ForPlanner returns, except for Machine.
func (c *Config) SetPolicies(policies planner.Config) {
	c.CPU = policies.CPU
	c.Memory = policies.Memory
	c.Alignment = policies.Alignment
	c.PodLevelResourceManagers = policies.PodLevelResourceManagers
	c.Classes = policies.Classes
	c.FollowHints = policies.FollowHints
	c.AlignClaims = policies.AlignClaims
}

func (c *Config) forTracker() ledger.TrackerConfig {
	return ledger.TrackerConfig{
		Grace:           ledger.Grace{Admission: c.AdmissionGrace, Start: c.StartGrace},
		HasHost:         c.Host != nil,
		HostlessGrace:   max(c.AdmissionGrace, c.SweepInterval), // a host that sweeps by hand has begun by then
		TracksStrangers: c.Runtime != nil,
	}
}

// planner validates the fields that decide places.
func (c *Config) planner() (*placement.Planner, error) {
	if c.Machine == nil {
		return nil, fmt.Errorf("%w: Machine: required, unless ReloadMachine is set; see topology.NewWatcher", ErrInvalidConfig)
	}
	p, err := placement.New(c.ForPlanner())
	if err == nil {
		err = c.Classes.Check(c.CheckClass)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidConfig, err)
	}
	return p, nil
}

// complete checks what the planner does not, and fills in the defaults.
func (c *Config) complete() error {
	switch {
	case c.StateDir == "":
		return errors.New("StateDir: required")
	case (c.KubeletFiles.Import || c.KubeletFiles.Mirror) && c.KubeletFiles.Root == "":
		return errors.New("KubeletFiles.Root: required")
	case c.AdmissionGrace < 0:
		return fmt.Errorf("AdmissionGrace: %v is negative", c.AdmissionGrace)
	case c.StartGrace < 0:
		return fmt.Errorf("StartGrace: %v is negative", c.StartGrace)
	case c.SweepInterval < 0:
		return fmt.Errorf("SweepInterval: %v is negative", c.SweepInterval)
	}
	if err := c.Devices.Validate(); err != nil {
		return fmt.Errorf("Devices.%w", err)
	}
	if err := c.DRA.Validate(); err != nil {
		return fmt.Errorf("DRA.%w", err)
	}
	c.AdmissionGrace = cmp.Or(c.AdmissionGrace, defaultAdmissionGrace)
	c.StartGrace = cmp.Or(c.StartGrace, c.AdmissionGrace)
	c.SweepInterval = cmp.Or(c.SweepInterval, defaultSweepInterval)
	c.MoveTimeout = cmp.Or(c.MoveTimeout, DefaultMoveTimeout)
	if c.Clock == nil {
		c.Clock = clock.RealClock{}
	}
	return nil
}
