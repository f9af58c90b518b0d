// Package isolation makes exclusive CPUs exclusive in the kernel. It serves the class fields isolation, interrupts and
// wakeLatency, with cpuset partitions, the interrupts' affinities, irqbalance's bans and the CPUs' resume latencies.
//
// One reconciler makes those settings a function of the ledger. Nothing is done when a container starts and undone
// when it stops, so no order of events and no crash leaves a setting behind:
//
//	reconciler := isolation.New(isolation.Config{RunDir: "/run/myhost", CgroupOf: cgroupOf})
//	config.CheckClass = reconciler.CheckClass
//	node, err := berth.Open(ctx, config)
//	go reconciler.Run(ctx, node)
//	...
//	err = reconciler.BeforeStart(ctx, node, container) // after Node.ContainerStarted, and before its first instruction
//
// docs/isolation.md describes the effects.
package isolation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/broadcast"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

const (
	// interval is for what others change. A new irqbalance makes its first moves after 10 s.
	interval   = 5 * time.Second
	firstRetry = 100 * time.Millisecond
	// startTimeout bounds BeforeStart.
	startTimeout = 10 * time.Second
)

// Config needs RunDir, and CgroupOf unless it is only for Release.
type Config struct {
	// RunDir gets a file with the first values of the settings. Choose a folder below /run: it lasts exactly as long
	// as the settings do, even if somebody deletes the node's state folder.
	RunDir string
	// CgroupOf returns the cgroup of a container of a pinned pod, such as /kubepods/podUID/ID, or "" if that is
	// not known. It must not wait.
	CgroupOf func(berth.RunningContainer) string
	// CreatesCgroups is for a host that calls BeforeStart before the runtime has made the container's cgroup.
	CreatesCgroups bool

	// PartitionsByDefault is for pods whose class has no isolation. Where a partition cannot be had, the Burstable and
	// BestEffort cgroups are confined to the shared pool instead.
	PartitionsByDefault bool
	// SetUnitCPUs sets AllowedCPUs of a systemd slice until the next boot. PartitionsByDefault needs it under systemd.
	SetUnitCPUs func(ctx context.Context, unit string, cpus topology.Set) error

	// Root has the node's proc/irq, sys/devices and run. The default is /.
	Root string
	// CgroupRoot is where cgroup v2 is mounted. The default is /sys/fs/cgroup.
	CgroupRoot string
}

// Node is a berth.Node.
type Node interface {
	Snapshot() *state.Snapshot
	Changed() <-chan struct{}
}

// Reconciler is safe for concurrent use.
type Reconciler struct {
	config  Config
	kernel  kernel
	support support
	status  atomic.Pointer[Status]
	// asked is raised by BeforeStart.
	asked broadcast.Signal

	mu     sync.Mutex
	starts []start

	// Only Run, and then Release, use these.
	journal journal
	memory  memory
}

// A start waits for the next round.
type start struct {
	container berth.RunningContainer
	result    chan *Status
}

// New changes no setting.
func New(config Config) *Reconciler {
	return newReconciler(config, hostKernel{
		root:        cmp.Or(config.Root, "/"),
		cgroupRoot:  cmp.Or(config.CgroupRoot, "/sys/fs/cgroup"),
		setUnitCPUs: config.SetUnitCPUs,
	})
}

func newReconciler(config Config, kernel kernel) *Reconciler {
	r := &Reconciler{config: config, kernel: kernel, support: newSupport(kernel), memory: newMemory()}
	r.journal.path = filepath.Join(config.RunDir, journalFile)
	r.status.Store(&Status{})
	return r
}

// CheckClass is for berth.Config. It refuses a class that asks for what this node cannot do.
func (r *Reconciler) CheckClass(c class.Class) error {
	for _, field := range fieldsOf(&c) {
		if err := r.support[field](); err != nil {
			return fmt.Errorf("%s: %w", field, err)
		}
	}
	return nil
}

// Status returns the result of the last round. It never waits.
func (r *Reconciler) Status() Status { return *r.status.Load() }

// Run returns when ctx ends, and leaves the settings in place. Call it once.
func (r *Reconciler) Run(ctx context.Context, node Node) {
	var last goal
	pause := interval
	timer := time.NewTimer(0)
	defer timer.Stop()
	for isDue := true; ctx.Err() == nil; {
		changed, asked := node.Changed(), r.asked.Next()
		starts := r.takeStarts()
		snapshot := node.Snapshot()
		next := goalOf(snapshot, r.config)
		isDue = isDue || starts != nil || !next.equals(last)
		// While a damaged ledger awaits its adoption, the kernel keeps the last good state.
		if isDue && !snapshot.Incomplete() {
			last = next
			isDue = false
			pause = nextPause(pause, r.reconcile(ctx, next, starts))
			timer.Reset(pause)
		}
		for _, start := range starts {
			start.result <- r.status.Load()
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-asked:
		case <-timer.C:
			isDue = true
		}
	}
}

// nextPause tries again soon after a failure, since a neighbour that is in the way is usually about to be moved.
func nextPause(last time.Duration, status *Status) time.Duration {
	switch {
	case !status.mayMend():
		return interval
	case last == interval:
		return firstRetry
	default:
		return min(2*last, interval-firstRetry)
	}
}

func (r *Reconciler) takeStarts() []start {
	r.mu.Lock()
	defer r.mu.Unlock()
	starts := r.starts
	r.starts = nil
	return starts
}

// BeforeStart returns once a container's settings hold. It waits only for a container that has settings.
//
// The error says that something does not hold which the pod's class asks for by name. A default that does not hold,
// and what the node can no longer do at all, only show in the Status.
func (r *Reconciler) BeforeStart(ctx context.Context, node Node, c berth.RunningContainer) error {
	snapshot := node.Snapshot()
	pod := snapshot.Pod(c.Pod)
	if !hasSettings(pod, c.Name, r.config) {
		return nil
	}
	asksByName := fieldsOf(pod.Class) != nil
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var err error
	if snapshot.Incomplete() {
		err = errors.New("the stored state was damaged, and the running pods have yet to be adopted")
	} else {
		err = r.awaitSettings(ctx, c)
	}
	if err == nil || !asksByName {
		return nil
	}
	return fmt.Errorf("isolate the CPUs of container %s: %w", c.Name, err)
}

// awaitSettings keeps trying until ctx ends, since a cgroup that has been removed keeps its CPUs for a moment.
func (r *Reconciler) awaitSettings(ctx context.Context, c berth.RunningContainer) error {
	var obstacle error
	for {
		status, err := r.awaitRound(ctx, c)
		if err != nil {
			return cmp.Or(obstacle, err)
		}
		obstacle = status.obstacleTo(c)
		if obstacle == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return obstacle
		case <-time.After(firstRetry):
		}
	}
}

func (r *Reconciler) awaitRound(ctx context.Context, c berth.RunningContainer) (*Status, error) {
	result := make(chan *Status, 1)
	r.mu.Lock()
	r.starts = append(r.starts, start{c, result})
	r.mu.Unlock()
	r.asked.Raise()
	select {
	case status := <-result:
		return status, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Release gives every setting its first value back. Call it when the host leaves for good, and not during Run.
func (r *Reconciler) Release(ctx context.Context) error {
	return r.reconcile(ctx, goal{}, nil).err()
}
