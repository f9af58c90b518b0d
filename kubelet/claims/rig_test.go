package claims

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/kubelet/internal/testdriver"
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

// rig is a node, its drivers, and an API server that has the claims.
type rig struct {
	*berth.Node
	t        *testing.T
	dir      string
	api      *fake.Clientset
	config   berth.Config
	ran      chan error
	gpu, nic *testdriver.Driver
}

// newRig has CPUs 0-3 on node 0, of which 0 is reserved, and 4-7 on node 1. Nothing runs yet.
func newRig(t *testing.T) *rig {
	t.Helper()
	dir, err := os.MkdirTemp("", "dra") //nolint:usetesting // a socket's path must be short
	expect.NoError(t, err)
	machine, err := topology.Synthetic{Sockets: 2, CoresPerCache: 4, MemoryPerNode: 32 << 30}.Build()
	expect.NoError(t, err)
	r := &rig{t: t, dir: dir, api: fake.NewSimpleClientset(), gpu: testdriver.New(gpuDriver), nic: testdriver.New(nicDriver)}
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

func (r *rig) ResourceClaim(ctx context.Context, namespace, name string) (*resourceapi.ResourceClaim, error) {
	return r.api.ResourceV1().ResourceClaims(namespace).Get(ctx, name, metav1.GetOptions{})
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

// serve starts a driver's servers, and waits until the node's watcher has registered it.
func (r *rig) serve(d *testdriver.Driver, options ...kubeletplugin.Option) *kubeletplugin.Helper {
	r.t.Helper()
	before := d.Registrations()
	helper, err := d.Serve(r.t.Context(), r.api, filepath.Join(r.dir, "registry"), options...)
	expect.NoError(r.t, err)
	r.t.Cleanup(helper.Stop)
	if r.config.DRA.WatchDir != "" {
		expect.Eventually(r.t, "the registration", func() bool { return d.Registrations() > before })
	}
	return helper
}

func (r *rig) publish(claims ...*resourceapi.ResourceClaim) {
	r.t.Helper()
	client := r.api.ResourceV1().ResourceClaims(v1.NamespaceDefault)
	for _, claim := range claims {
		_ = client.Delete(r.t.Context(), claim.Name, metav1.DeleteOptions{})
		_, err := client.Create(r.t.Context(), claim, metav1.CreateOptions{})
		expect.NoError(r.t, err)
	}
}

func user(name string, claims ...string) *v1.Pod {
	return testdriver.Using(testpod.New(name, "burstable cpu=1"), claims...)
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
	for _, d := range []*testdriver.Driver{r.gpu, r.nic} {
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

func failing(at testdriver.Call) testdriver.Hook {
	return func(_ context.Context, call testdriver.Call) error {
		if call == at {
			return errors.New("out of order")
		}
		return nil
	}
}
