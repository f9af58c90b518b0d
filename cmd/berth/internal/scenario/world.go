package scenario

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
)

// world is a node, and the host, plugins and time around it.
type world struct {
	dir    string
	clock  *testingclock.FakeClock
	config berth.Config
	boots  int

	node *berth.Node // nil while it is closed
	ran  chan error

	answer     Answer // of the step under way
	names      names
	running    []berth.RunningContainer
	plugins    map[v1.ResourceName]*berthtest.Plugin
	behaviours map[v1.ResourceName]berthtest.PluginBehavior
	locator    locator
}

func (w *world) open(ctx context.Context) (err error) {
	config := w.config
	config.Machine, config.StateDir, config.Clock = new(*config.Machine), filepath.Join(w.dir, "state"), w.clock
	config.Machine.BootID, config.Devices.Timeout = strconv.Itoa(w.boots), pluginDeadline
	config.Devices.Locator = &w.locator
	if w.node, err = berth.Open(ctx, config); errors.Is(err, berth.ErrInvalidConfig) {
		return fmt.Errorf("%w: config: %w", ErrMalformed, err)
	} else if err != nil {
		return err
	}
	node, ran := w.node, make(chan error, 1)
	go func() { ran <- node.Run(ctx) }()
	w.ran, w.plugins = ran, map[v1.ResourceName]*berthtest.Plugin{}
	return nil
}

func (w *world) close() error {
	if w.node == nil {
		return nil
	}
	err := errors.Join(w.node.Close(), <-w.ran)
	for _, p := range w.plugins {
		p.Stop()
	}
	w.node = nil
	return err
}

func (w *world) start(ctx context.Context, c berth.RunningContainer) error {
	if slices.ContainsFunc(w.running, func(other berth.RunningContainer) bool { return other.ID == c.ID && other != c }) {
		return fmt.Errorf("%w: id: another container is running as %q", ErrMalformed, c.ID)
	}
	options, err := w.node.PrepareContainer(ctx, c.Pod, c.Name)
	if err != nil {
		return err
	}
	w.answer.RunsOn = new(options.CPUs.String())
	if slices.Contains(w.running, c) {
		return w.node.AbandonStart(ctx, c.Pod, c.Name) // it is running already
	}
	w.running = append(w.running, c)
	return w.node.ContainerStarted(ctx, c.Pod, c.Name, c.ID)
}

func (w *world) stop(ctx context.Context, id string) error {
	w.running = slices.DeleteFunc(w.running, func(c berth.RunningContainer) bool { return c.ID == id })
	return w.node.ContainerStopped(ctx, id)
}

type host struct {
	active  []types.UID
	running []berth.RunningContainer
}

func (h host) ActivePods(context.Context) ([]types.UID, error) { return h.active, nil }

func (h host) RunningContainers(context.Context) ([]berth.RunningContainer, error) {
	return h.running, nil
}

// names is how steps and results refer to pods: by name, or if a tracked pod already goes by that,
// by UID. A UID that the manifest leaves out is namespace/name.
type names struct {
	uids  map[string]types.UID
	byUID map[types.UID]string
}

func (n names) add(pod *v1.Pod, s *ledger.Snapshot) {
	if name, known := n.byUID[pod.UID]; known && n.uids[name] == pod.UID {
		return
	}
	name := pod.Name
	if s.Pod(n.uids[name]) != nil {
		name = string(pod.UID)
	}
	n.uids[name], n.byUID[pod.UID] = pod.UID, name
}

func (n names) uid(name string) types.UID {
	if uid, known := n.uids[name]; known {
		return uid
	}
	return types.UID(name)
}
