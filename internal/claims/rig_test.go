package claims_test

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

const (
	gpuDriver = "gpu.example.com"
	nicDriver = "nic.example.com"
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	os.Exit(m.Run())
}

// rig is a node, its drivers, and the claims that an API server would have.
type rig struct {
	*berth.Node
	t        *testing.T
	dir      string
	claims   sync.Map // by name
	config   berth.Config
	ran      chan error
	gpu, nic *driver
	taken    []int // the steps of the current play
}

// newRig has CPUs 0-3 on node 0, of which 0 is reserved, and 4-7 on node 1. Nothing runs yet.
func newRig(t *testing.T) *rig {
	t.Helper()
	dir, err := os.MkdirTemp("", "dra") //nolint:usetesting // a socket's path must be short
	expect.NoError(t, err)
	machine, err := topology.Synthetic{Sockets: 2, CoresPerCache: 4, MemoryPerNode: 32 << 30}.Build()
	expect.NoError(t, err)
	r := &rig{t: t, dir: dir}
	r.gpu = newDriver(gpuDriver, r)
	r.nic = newDriver(nicDriver, r)
	expect.NoError(t, os.Mkdir(filepath.Join(dir, "registry"), 0o700))
	r.config = berth.Config{
		Machine: machine, StateDir: "state", FS: &faultfs.FS{},
		CPU: cpumanager.Config{Policy: cpumanager.PolicyStatic, Reserved: cpuset.New(0)},
		Memory: memorymanager.Config{
			Policy:   memorymanager.PolicyStatic,
			Reserved: []memorymanager.Reservation{{Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi")}}},
		},
		Alignment: topology.Alignment{Policy: topology.PolicySingleNUMANode},
		DRA:       dra.Config{Claims: r, WatchDir: filepath.Join(dir, "registry")},
	}
	t.Cleanup(func() { r.close(); expect.NoError(t, os.RemoveAll(dir)) })
	return r
}

// started returns a rig whose node has found both drivers.
func started(t *testing.T) *rig {
	t.Helper()
	r := newRig(t)
	r.open(t.Context())
	r.serve(r.gpu)
	r.serve(r.nic)
	return r
}

func (r *rig) ResourceClaim(_ context.Context, _, name string) (*resourceapi.ResourceClaim, error) {
	stored, _ := r.claims.Load(name)
	claim, found := stored.(*resourceapi.ResourceClaim)
	if !found {
		return nil, errors.New("not found")
	}
	return claim.DeepCopy(), nil
}

func (r *rig) open(ctx context.Context) {
	r.t.Helper()
	node, err := berth.Open(ctx, r.config)
	expect.NoError(r.t, err)
	ran := make(chan error, 1)
	go func() { ran <- node.Run(ctx) }()
	r.Node, r.ran = node, ran
}

func (r *rig) close() {
	r.t.Helper()
	if r.ran != nil {
		err := errors.Join(r.Close(), <-r.ran, r.Snapshot().Check())
		r.ran = nil
		expect.NoError(r.t, err)
	}
}

func (r *rig) disk() *faultfs.FS {
	disk, _ := r.config.FS.(*faultfs.FS)
	return disk
}

// powerCut opens the node again on what had been synced.
func (r *rig) powerCut() {
	r.t.Helper()
	left := r.disk().PowerCut(nil)
	r.close()
	r.config.FS = left
	r.open(r.t.Context())
}

func (r *rig) socket(name string) string { return filepath.Join(r.dir, "registry", name+".sock") }

// serve starts a server of the driver, and waits until the node's watcher has registered it.
func (r *rig) serve(d *driver) *grpc.Server {
	r.t.Helper()
	return r.serveOn(d, r.socket(d.name))
}

func (r *rig) serveOn(d *driver, socket string) *grpc.Server {
	r.t.Helper()
	before := d.registrations.Load()
	listener, err := new(net.ListenConfig).Listen(r.t.Context(), "unix", socket)
	expect.NoError(r.t, err)
	server := d.serve(listener)
	r.t.Cleanup(server.Stop)
	if r.config.DRA.WatchDir != "" {
		expect.Eventually(r.t, "the registration", func() bool { return d.registrations.Load() > before })
	}
	return server
}

func (r *rig) publish(claims ...*resourceapi.ResourceClaim) {
	for _, claim := range claims {
		r.claims.Store(claim.Name, claim.DeepCopy())
	}
}

func user(name string, claims ...string) *v1.Pod {
	return testpod.Using(testpod.New(name, "burstable cpu=1"), claims...)
}

// join admits the pod, and returns the result of preparing its claims.
func (r *rig) join(pod *v1.Pod) error {
	r.t.Helper()
	_, err := r.Admit(r.t.Context(), pod)
	expect.NoError(r.t, err)
	err = r.PrepareClaims(r.t.Context(), pod)
	expect.NoError(r.t, r.Snapshot().Check())
	return err
}

func (r *rig) leave(pod types.UID) {
	r.t.Helper()
	expect.NoError(r.t, errors.Join(r.Release(r.t.Context(), pod), r.UnprepareClaims(r.t.Context(), pod), r.Snapshot().Check()))
}

// awaitClean waits until the node has no claims, and then neither may the drivers.
func (r *rig) awaitClean() {
	r.t.Helper()
	expect.Eventually(r.t, "the teardown", func() bool { return len(r.Snapshot().Claims()) == 0 })
	for _, d := range []*driver{r.gpu, r.nic} {
		if left, err := d.Judge(); err != nil || len(left) > 0 {
			r.t.Fatalf("%v; left prepared: %q; the log: %s", err, left, d.Log())
		}
	}
}

// host has fixed lists.
type host struct {
	pods    []types.UID
	running []berth.RunningContainer
}

func (h host) ActivePods(context.Context) ([]types.UID, error) { return h.pods, nil }

func (h host) RunningContainers(context.Context) ([]berth.RunningContainer, error) {
	return h.running, nil
}

func failing(at moment) hook {
	return func(_ context.Context, call moment) error {
		if call == at {
			return errors.New("out of order")
		}
		return nil
	}
}
