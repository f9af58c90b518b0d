package berth_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

const (
	gpu = "example.com/gpu"
	// waitBudget only keeps a broken test from hanging.
	waitBudget = time.Minute
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	goleak.VerifyTestMain(m)
}

// failer is what *testing.T and *rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// shortDir is a temporary folder whose path leaves room for a socket's name.
func shortDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "berth") //nolint:usetesting // t.TempDir has the test's name in it
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

// staticConfig has static CPUs and memory on the machine, and its state in memory.
func staticConfig(t failer, shape topology.Synthetic) berth.Config {
	t.Helper()
	machine, err := shape.Build()
	must(t, err)
	return berth.Config{
		Machine: machine, StateDir: "state", FS: &faultfs.FS{},
		CPU: cpumanager.Config{Policy: cpumanager.PolicyStatic, Reserved: cpuset.New(machine.Cores[0].List()...)},
		Memory: memorymanager.Config{
			Policy:   memorymanager.PolicyStatic,
			Reserved: []memorymanager.Reservation{reservation(0, "1Gi")},
		},
		Alignment: topology.Alignment{Policy: topology.PolicySingleNUMANode},
	}
}

// smallConfig has CPUs 0-3,8-11 on node 0, of which 0 and 8 are reserved, and 4-7,12-15 on node 1.
func smallConfig(t failer) berth.Config {
	t.Helper()
	return staticConfig(t, topology.Synthetic{Sockets: 2, CoresPerCache: 4, ThreadsPerCore: 2, MemoryPerNode: 32 << 30})
}

// rig is a running node.
type rig struct {
	*berth.Node
	t      testing.TB
	config berth.Config
	ran    chan error
}

func open(t testing.TB, config berth.Config) *rig {
	t.Helper()
	node, err := berth.Open(t.Context(), config)
	must(t, err)
	r := &rig{Node: node, t: t, config: config, ran: make(chan error, 1)}
	go func() { r.ran <- node.Run(context.Background()); close(r.ran) }()
	t.Cleanup(r.close)
	return r
}

// openWithPlugins is open, with a folder for plugins.
func openWithPlugins(t testing.TB, config berth.Config) *rig {
	t.Helper()
	if config.Devices.Dir == "" {
		config.Devices.Dir = shortDir(t)
	}
	r := open(t, config)
	eventually(t, "kubelet.sock", func() bool {
		_, err := os.Stat(filepath.Join(config.Devices.Dir, "kubelet.sock"))
		return err == nil
	})
	return r
}

func (r *rig) close() {
	r.t.Helper()
	must(r.t, errors.Join(r.Close(), <-r.ran, r.Snapshot().Check()))
}

func (r *rig) disk() *faultfs.FS {
	disk, _ := r.config.FS.(*faultfs.FS)
	return disk
}

func (r *rig) admit(name string, containers ...string) berth.Grant {
	r.t.Helper()
	grant, err := r.Admit(r.t.Context(), testpod.New(name, containers...))
	must(r.t, errors.Join(err, r.Snapshot().Check()))
	return grant
}

func (r *rig) refuse(name string, containers ...string) *berth.Refusal {
	r.t.Helper()
	_, err := r.Admit(r.t.Context(), testpod.New(name, containers...))
	return refusalIn(r.t, err)
}

func refusalIn(t failer, err error) *berth.Refusal {
	t.Helper()
	refusal, ok := errors.AsType[*berth.Refusal](err)
	if !ok {
		t.Fatalf("got %v, want a refusal", err)
	}
	return refusal
}

func (r *rig) start(pod types.UID, id string) berth.ContainerOptions {
	r.t.Helper()
	options, err := r.PrepareContainer(r.t.Context(), pod, "c0")
	must(r.t, err)
	must(r.t, r.ContainerStarted(r.t.Context(), pod, "c0", id))
	return options
}

func (r *rig) sweep(h host) {
	r.t.Helper()
	must(r.t, errors.Join(r.RemoveStaleState(r.t.Context(), h), r.Snapshot().Check()))
}

// expect compares the tracked pods with a text such as "a:active b:terminating".
func (r *rig) expect(want string) {
	r.t.Helper()
	var phases []string
	for _, pod := range r.Snapshot().Pods() {
		phases = append(phases, fmt.Sprintf("%s:%v", pod.Name, pod.Phase()))
	}
	if got := strings.Join(phases, " "); got != want {
		r.t.Fatalf("the pods are %q, want %q", got, want)
	}
	must(r.t, r.Snapshot().Check())
}

var sockets atomic.Int64

// plug starts and registers a plugin, and waits for its list. By default it has four GPUs, two on each node.
func (r *rig) plug(config berthtest.PluginConfig) *berthtest.Plugin {
	r.t.Helper()
	if config.Resource == "" {
		config.Resource = gpu
	}
	if config.Devices == nil {
		config.Devices = gpus(4)
	}
	if config.Socket == "" {
		config.Socket = filepath.Join(r.config.Devices.Dir, fmt.Sprintf("%d.sock", sockets.Add(1)))
	}
	p, err := berthtest.StartPlugin(r.t.Context(), config)
	must(r.t, err)
	r.t.Cleanup(p.Stop)
	r.awaitList(v1.ResourceName(config.Resource), func() { must(r.t, p.Register(r.t.Context())) })
	return p
}

// awaitList waits for the list that cause makes a plugin send.
func (r *rig) awaitList(resource v1.ResourceName, cause func()) {
	r.t.Helper()
	before := r.pool(resource).Inventory
	cause()
	r.awaitPool(resource, func(p ledger.DevicePool) bool { return p.Connected() && p.Inventory != before })
}

func (r *rig) awaitPool(resource v1.ResourceName, ready func(ledger.DevicePool) bool) {
	r.t.Helper()
	for {
		changed := r.DevicesChanged()
		if pool := r.pool(resource); pool.Inventory != nil && ready(pool) {
			return
		}
		select {
		case <-changed:
		case <-time.After(waitBudget):
			r.t.Fatalf("%s never got to the state awaited", resource)
		}
	}
}

func (r *rig) pool(resource v1.ResourceName) ledger.DevicePool {
	pool, _ := r.Snapshot().Usage().Pool(resource)
	return pool
}

func disconnected(p ledger.DevicePool) bool { return !p.Connected() }

// gpus returns gpu0, gpu1 and so on: the first half on node 0, the rest on node 1.
func gpus(count int, unhealthy ...int) (devices []*api.Device) {
	for i := range count {
		devices = append(devices, berthtest.Device(fmt.Sprintf("gpu%d", i), 2*i/count))
	}
	for _, i := range unhealthy {
		devices[i].Health = api.Unhealthy
	}
	return devices
}

func eventually(t failer, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitBudget); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// host answers with fixed lists. If answering is set, it runs before the answer arrives.
type host struct {
	pods      []types.UID
	running   []berth.RunningContainer
	err       error
	answering func()
}

func listing(pods ...types.UID) host { return host{pods: pods} }

func (h host) runs(pod types.UID, id string) host {
	h.running = append(h.running, berth.RunningContainer{Pod: pod, Name: "c0", ID: id})
	return h
}

func (h host) ActivePods(context.Context) ([]types.UID, error) { return h.pods, h.err }

func (h host) RunningContainers(context.Context) ([]berth.RunningContainer, error) {
	if h.answering != nil {
		h.answering()
	}
	return h.running, nil
}

// A gate holds up whoever passes it, until the test opens it.
type gate struct {
	reached, opened chan struct{}
	passes          atomic.Int32
}

func newGate() *gate { return &gate{reached: make(chan struct{}), opened: make(chan struct{})} }

func (g *gate) pass(ctx context.Context) error {
	if g.passes.Add(1) == 1 {
		close(g.reached)
	}
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *gate) open() { close(g.opened) }

func (g *gate) allocate(ctx context.Context, ids []string) (*api.AllocateResponse, error) {
	return berthtest.AllocateReply(ids), g.pass(ctx)
}

// on returns a hook that holds up one kind of disk operation.
func (g *gate) on(held faultfs.Op) func(faultfs.Op) error {
	return func(op faultfs.Op) error {
		if op == held {
			return g.pass(context.Background())
		}
		return nil
	}
}

func background(do func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- do() }()
	return result
}

func (r *rig) admitLater(ctx context.Context, name string, containers ...string) <-chan error {
	return background(func() error {
		_, err := r.Admit(ctx, testpod.New(name, containers...))
		return err
	})
}

// watchedContext tells when a call has begun to wait: only then does it ask for Done.
type watchedContext struct {
	context.Context //nolint:containedctx // it is one
	waiting         chan struct{}
	asked           atomic.Bool
}

func watched(ctx context.Context) *watchedContext {
	return &watchedContext{Context: ctx, waiting: make(chan struct{})}
}

func (c *watchedContext) Done() <-chan struct{} {
	if c.asked.CompareAndSwap(false, true) {
		close(c.waiting)
	}
	return c.Context.Done()
}

func reservation(node int, memory string) memorymanager.Reservation {
	return memorymanager.Reservation{Node: node, Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse(memory)}}
}
