package berth_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/types"
	deviceapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	podresourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

// A busyHost runs pods on a node from many goroutines, and keeps its own account of who owns what.
type busyHost struct {
	*testnode.Rig
	admitted atomic.Int64

	mu      sync.Mutex
	active  map[types.UID]bool
	running map[types.UID]bool
	owners  map[string]types.UID // by CPU or device
}

func newBusyHost(r *testnode.Rig) *busyHost {
	return &busyHost{Rig: r, active: map[types.UID]bool{}, running: map[types.UID]bool{}, owners: map[string]types.UID{}}
}

func (h *busyHost) set(list map[types.UID]bool, uid types.UID, member bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if list[uid] = member; !member {
		delete(list, uid)
	}
}

// ActivePods is out of date by the time that it returns.
func (h *busyHost) ActivePods(context.Context) (pods []types.UID, _ error) {
	defer time.Sleep(time.Millisecond)
	h.mu.Lock()
	defer h.mu.Unlock()
	for uid := range h.active {
		pods = append(pods, uid)
	}
	return pods, nil
}

func (h *busyHost) RunningContainers(context.Context) (running []berth.RunningContainer, _ error) {
	defer time.Sleep(time.Millisecond)
	h.mu.Lock()
	defer h.mu.Unlock()
	for uid := range h.running {
		running = append(running, berth.RunningContainer{Pod: uid, Name: "c0", ID: string(uid)})
	}
	return running, nil
}

// own records a grant, and returns how to give it up. It fails the test if a part has an owner.
func (h *busyHost) own(uid types.UID, grant berth.Grant) (disown func()) {
	var keys []string
	for _, place := range grant.Containers() {
		keys = append(keys, place.Devices[gpu]...)
		for _, cpu := range place.CPUs.List() {
			keys = append(keys, fmt.Sprint("cpu", cpu))
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range keys {
		if owner := h.owners[key]; owner != "" && owner != uid {
			h.T.Errorf("%s and %s were both given %s", owner, uid, key)
		}
		h.owners[key] = uid
	}
	return func() {
		if h.Snapshot().Pod(uid) == nil {
			h.T.Errorf("pod %s was freed while it lived", uid)
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, key := range keys {
			delete(h.owners, key)
		}
	}
}

func (h *busyHost) report(err error) bool {
	if _, refused := errors.AsType[*berth.Refusal](err); err != nil && !refused {
		h.T.Error(err)
	}
	return err == nil
}

// live takes one pod through its life. It ends by a release or by vanishing, before or after its
// container has stopped.
func (h *busyHost) live(random *rand.Rand, name string, containers []string) {
	ctx, pod := h.T.Context(), testpod.New(name, containers...)
	uid, pause := pod.UID, func() { time.Sleep(time.Duration(random.IntN(1500)) * time.Microsecond) }
	if random.IntN(8) == 0 {
		admitted := admitLater(ctx, h.Rig, name, containers...)
		pause()
		h.report(h.Release(ctx, uid))
		if err := <-admitted; !errors.Is(err, berth.ErrReleased) {
			h.report(err)
		}
		h.report(h.Release(ctx, uid))
		return
	}
	grant, err := h.Admit(ctx, pod)
	if !h.report(err) {
		return
	}
	h.admitted.Add(1)
	disown := h.own(uid, grant)
	pause()
	h.set(h.active, uid, true)
	end := func() {
		if h.set(h.active, uid, false); random.IntN(2) == 0 {
			h.report(h.Release(ctx, uid))
		}
	}
	if _, err := h.PrepareContainer(ctx, uid, "c0"); !h.report(err) {
		disown()
		h.set(h.active, uid, false)
		h.report(h.Release(ctx, uid))
		return
	}
	h.set(h.running, uid, true)
	h.report(h.ContainerStarted(ctx, uid, "c0", string(uid)))
	// A pod that vanishes before any sweep has seen it would be held for the whole grace.
	for h.Snapshot().Pod(uid).Phase() != ledger.Active && !h.T.Failed() {
		pause()
	}
	forced := random.IntN(2) == 0
	if forced {
		end()
	}
	pause()
	disown()
	h.set(h.running, uid, false)
	if h.report(h.ContainerStopped(ctx, string(uid))); !forced {
		end()
	}
}

// churn runs pods until enough have been admitted, beside sweeps, List calls and the other tasks.
func (h *busyHost) churn(admissions int64, containers func(*rand.Rand) []string, tasks ...func(*rand.Rand)) {
	ctx, stop := context.WithCancel(h.T.Context())
	socket := filepath.Join(testnode.ShortDir(h.T), "podresources.sock")
	listener, err := podresources.Listen(ctx, socket)
	expect.NoError(h.T, err)
	client, err := podresources.Dial(socket)
	expect.NoError(h.T, err)
	served := background(func() error { return podresources.ServeOn(ctx, listener, h.Node) })

	sweep := func(*rand.Rand) { h.report(errors.Join(h.RemoveStaleState(ctx, h), h.Snapshot().Check())) }
	var done atomic.Bool
	var workers, others sync.WaitGroup
	for i, task := range append(tasks, sweep, sweep, sweep, func(*rand.Rand) { h.list(client) }) {
		others.Go(func() {
			for random := rand.New(rand.NewPCG(1, uint64(i))); !done.Load(); {
				task(random)
			}
		})
	}
	for worker := range 12 {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(2, uint64(worker)))
			for i := 0; h.admitted.Load() < admissions && !h.T.Failed(); i++ {
				h.live(random, fmt.Sprint("w", worker, "-", i), containers(random))
				time.Sleep(time.Millisecond)
			}
		})
	}
	workers.Wait()
	done.Store(true)
	others.Wait()
	sweep(nil)
	stop()
	expect.NoError(h.T, errors.Join(client.Close(), <-served))
}

func (h *busyHost) list(client *podresources.Client) {
	time.Sleep(time.Millisecond)
	reply, err := client.List(h.T.Context(), &podresourcesapi.ListPodResourcesRequest{})
	h.report(err)
	var keys []string
	for _, pod := range reply.GetPodResources() {
		for _, c := range pod.GetContainers() {
			for _, cpu := range c.GetCpuIds() {
				keys = append(keys, fmt.Sprint("cpu", cpu))
			}
			for _, devices := range c.GetDevices() {
				keys = append(keys, devices.GetDeviceIds()...)
			}
		}
	}
	if slices.Sort(keys); len(slices.Compact(slices.Clone(keys))) != len(keys) {
		h.T.Errorf("one List has something twice: %v", keys)
	}
}

func stressConfig(t *testing.T) berth.Config {
	t.Helper()
	config := testnode.Config(t, topology.Synthetic{Sockets: 2, CoresPerCache: 8, ThreadsPerCore: 2, MemoryPerNode: 32 << 30})
	config.FS, config.StateDir, config.AdmissionGrace = nil, t.TempDir(), time.Hour
	return config
}

func TestStressLosesAndDoublesNothing(t *testing.T) {
	h := newBusyHost(testnode.Open(t, stressConfig(t)))
	h.churn(1500, func(random *rand.Rand) []string {
		return []string{fmt.Sprintf("cpu=%d memory=2Gi", 1+random.IntN(5)), fmt.Sprintf("cpu=%d memory=1Gi", 1+random.IntN(2))}[:1+random.IntN(2)]
	})
	h.ExpectPhases("")
	h.Stop()
	testnode.Open(t, h.Setup).ExpectPhases("")
}

func TestStressWithUnrulyPlugins(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	const count = 24
	config := stressConfig(t)
	config.Devices = plugin.Config{Timeout: expect.WaitBudget}
	h := newBusyHost(testnode.OpenWithPlugins(t, config))
	p := h.Plug(berthtest.PluginConfig{Devices: testnode.GPUs(count)})

	// A share of the devices is held throughout.
	var resident []string
	for i := range 2 + rand.New(rand.NewPCG(3, 3)).IntN(count/2) {
		name := fmt.Sprint("resident", i)
		h.set(h.active, types.UID(name), true)
		defer h.own(types.UID(name), h.MustAdmit(name, "burstable "+gpu+"=1"))()
		resident = append(resident, name)
	}
	h.Stop()
	p.Stop()
	h.Setup.Devices.Timeout = 100 * time.Millisecond
	h.Rig = testnode.OpenWithPlugins(t, h.Setup)

	var calls atomic.Uint64
	misbehave := func(ctx context.Context) error {
		switch calls.Add(1) % 37 {
		case 3, 11, 20:
			return errors.New("failing")
		case 7:
			<-ctx.Done()
		}
		return ctx.Err()
	}
	unruly := berthtest.PluginConfig{Resource: gpu, Devices: testnode.GPUs(count), Prefers: true, PreStart: true, Behavior: berthtest.PluginBehavior{
		Prefer: func(ctx context.Context, _ *deviceapi.ContainerPreferredAllocationRequest) ([]string, error) {
			return []string{fmt.Sprint("gpu", calls.Load()%count), "gpu0", "unknown"}, misbehave(ctx)
		},
		Allocate: func(ctx context.Context, ids []string) (*deviceapi.AllocateResponse, error) {
			return berthtest.AllocateReply(ids), misbehave(ctx)
		},
		PreStart: func(ctx context.Context, _ []string) error { return misbehave(ctx) },
	}}
	// Each of two plugins starts, flaps and crashes, over and over.
	flap := func(name string) func(*rand.Rand) {
		config := unruly
		config.Socket = filepath.Join(h.Setup.Devices.Dir, name)
		return func(random *rand.Rand) {
			p, err := berthtest.StartPlugin(t.Context(), config)
			if !h.report(err) {
				return
			}
			defer p.Stop()
			if p.Register(t.Context()) != nil {
				return // under load, its deadline can pass
			}
			for range 1 + random.IntN(20) {
				time.Sleep(10 * time.Millisecond)
				p.SetDevices(testnode.GPUs(count, random.IntN(count), random.IntN(count)))
			}
		}
	}
	h.churn(300, func(random *rand.Rand) []string {
		container := fmt.Sprintf("cpu=2 memory=1Gi %s=%d", gpu, 1+random.IntN(2))
		return []string{"init " + container, container}[random.IntN(2):]
	}, flap("a.sock"), flap("b.sock"))

	var left []string
	for _, pod := range h.Snapshot().Pods() {
		left = append(left, pod.Name)
	}
	if held := h.Pool(gpu).Held.Len(); !slices.Equal(left, resident) || held != len(resident) {
		t.Errorf("the pods %v hold %d devices; want only %v", left, held, resident)
	}
	h.Stop()
}
