package berth

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/state"
)

// Node is the resource manager of one machine. Every method is safe beside every other. One that
// takes a context returns when that ends, unless it has begun its own write to the checkpoint.
type Node struct {
	config  Config
	planner *placement.Planner
	store   *state.Store
	tracker *state.Tracker
	plugins *plugin.Registry
	flights flights
	report  Report

	lifetime context.Context //nolint:containedctx // ends at Close
	end      context.CancelFunc
	run      atomic.Pointer[chan struct{}] // set by Run, and closed when that returns
}

// Report is what Open had to overlook or change.
type Report struct {
	// Displaced are the pods whose holdings no longer fitted the machine or the configuration.
	// The host should update their running containers.
	Displaced []Displaced
	// Ignored describes reservations of CPUs and memory that the machine lacks.
	Ignored []string
}

// Displaced is a pod whose holdings had to change.
type Displaced struct {
	UID             types.UID
	Namespace, Name string
	Cause           string
}

// Open loads the checkpoint, and fits it to today's machine and configuration; see [Node.Report].
// It starts no goroutine. The logger comes from ctx.
func Open(ctx context.Context, config Config) (*Node, error) {
	if err := config.complete(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidConfig, err)
	}
	planner, err := placement.New(placement.Config{
		Machine: config.Machine, CPU: config.CPU, Memory: config.Memory, Alignment: config.Alignment,
		PodLevel: config.PodLevelResourceManagers,
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidConfig, err)
	}
	store, err := state.Open(ctx, state.Config{Dir: config.StateDir, Allocatable: planner.Allocatable(), FS: config.FS, Clock: config.Clock})
	if err != nil {
		return nil, err
	}
	config.Machine = new(*config.Machine) // the caller may reuse its own
	n := &Node{
		config: config, planner: planner, store: store,
		tracker: state.NewTracker(store, config.AdmissionGrace),
		plugins: plugin.NewRegistry(config.Devices, config.Machine, store, config.Clock),
	}
	n.lifetime, n.end = context.WithCancel(context.Background())
	if err := n.repair(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("fit the stored pods to this machine: %w", err), n.Close())
	}
	return n, nil
}

func (n *Node) repair(ctx context.Context) error {
	var displaced []placement.Displacement
	err := n.store.Update(ctx, func(tx *state.Tx) (err error) {
		displaced, err = n.planner.Repair(tx)
		return err
	})
	if err != nil {
		return err
	}
	logger := klog.FromContext(ctx)
	for _, d := range displaced {
		logger.Info("Displaced a pod", "pod", klog.KRef(d.Pod.Namespace, d.Pod.Name), "cause", d.Cause)
		n.report.Displaced = append(n.report.Displaced, Displaced{d.Pod.UID, d.Pod.Namespace, d.Pod.Name, d.Cause.Error()})
	}
	n.report.Ignored = n.planner.Ignored()
	for _, note := range n.report.Ignored {
		logger.Info("Ignoring a reservation", "cause", note)
	}
	return nil
}

// Report returns what Open had to overlook or change.
func (n *Node) Report() Report { return n.report }

// Snapshot returns the present state, which is immutable. It never waits.
func (n *Node) Snapshot() *state.Snapshot { return n.store.Snapshot() }

// SharedCPUs returns the CPUs of the containers that have none of their own. It never waits.
func (n *Node) SharedCPUs() cpuset.CPUSet { return n.planner.SharedCPUs(n.Snapshot()).CPUSet() }

// Run serves device plugins, and sweeps Config.Host if there is one. It owns all the node's
// goroutines, and returns nil once ctx has ended or the node is closed, and they are gone.
// It can be called once. A node with neither plugins nor a Host works without it.
func (n *Node) Run(ctx context.Context) error {
	done := make(chan struct{})
	if !n.run.CompareAndSwap(nil, &done) {
		return errors.New("the node has already been run")
	}
	defer close(done)
	ctx, cancel := n.untilClosed(ctx)
	defer cancel()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return n.plugins.Run(ctx) })
	if n.config.Host != nil {
		group.Go(func() error { n.sweepRegularly(ctx); return nil })
	}
	return group.Wait()
}

// Close cancels admissions in flight, ends Run, syncs the checkpoint and unlocks the state folder.
// Pods keep their holdings for the next Open. Closing again does nothing.
func (n *Node) Close() error {
	n.flights.cancelAll(ErrClosed)
	n.end()
	if done := n.run.Load(); done != nil {
		<-*done
	}
	return n.store.Close()
}

// untilClosed returns a context that Close ends too.
func (n *Node) untilClosed(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if n.lifetime.Err() != nil {
		cancel()
	}
	stop := context.AfterFunc(n.lifetime, cancel)
	return ctx, func() { stop(); cancel() }
}

// interruption returns why a call was cut short, or nil if it was not.
func (n *Node) interruption(ctx context.Context) error {
	if n.lifetime.Err() != nil {
		return ErrClosed
	}
	return context.Cause(ctx)
}
