package berth_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testnode"
)

func TestAPreferenceIsUsedAsFarAsItIsSound(t *testing.T) {
	for name, test := range map[string]struct {
		behaviour berthtest.PluginBehavior
		want      string
	}{
		"sound":           {testnode.Preferring("gpu4", "gpu3"), "gpu3,gpu4"},
		"taken":           {testnode.Preferring("gpu0", "gpu4"), "gpu1,gpu4"},
		"unknown":         {testnode.Preferring("gpu99", "", "gpu4"), "gpu1,gpu4"},
		"unhealthy":       {testnode.Preferring("gpu5", "gpu4"), "gpu1,gpu4"},
		"on another node": {testnode.Preferring("gpu9", "gpu4"), "gpu1,gpu4"},
		"repeated":        {testnode.Preferring("gpu4", "gpu4", "gpu3"), "gpu3,gpu4"},
		"too few":         {testnode.Preferring("gpu2"), "gpu1,gpu2"},
		"too many":        {testnode.Preferring("gpu4", "gpu2", "gpu3"), "gpu2,gpu4"},
		"an error": {berthtest.PluginBehavior{Prefer: func(context.Context, *api.ContainerPreferredAllocationRequest) ([]string, error) {
			return nil, errors.New("no idea")
		}}, "gpu1,gpu2"},
	} {
		t.Run(name, func(t *testing.T) {
			r := testnode.OpenWithPlugins(t, testnode.SmallConfig(t))
			p := r.Plug(berthtest.PluginConfig{Devices: testnode.GPUs(12, 5), Prefers: true})
			r.MustAdmit("first", withGPU)
			p.SetBehavior(test.behaviour)
			if got := devicesOf(r.MustAdmit("a", twoCPUs+" "+gpu+"=2")); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestInitContainersFollowTheAppsDevices(t *testing.T) {
	r := testnode.OpenWithPlugins(t, testnode.SmallConfig(t))
	asked := make(chan string, 8)
	r.Plug(berthtest.PluginConfig{Devices: testnode.GPUs(8), Prefers: true, Behavior: berthtest.PluginBehavior{
		Prefer: func(_ context.Context, request *api.ContainerPreferredAllocationRequest) ([]string, error) {
			asked <- fmt.Sprint(request.GetAllocationSize(), request.GetAvailableDeviceIDs(), request.GetMustIncludeDeviceIDs())
			highest := slices.Clone(request.GetAvailableDeviceIDs())
			slices.Reverse(highest)
			return highest, nil
		},
	}})
	if got := devicesOf(r.MustAdmit("a", "init "+twoCPUs+" "+gpu+"=2", "init "+withGPU, withGPU)); got != "gpu2,gpu3 gpu3 gpu3" {
		t.Errorf("got %s", got)
	}
	if got := <-asked + "; " + <-asked; got != "1 [gpu0 gpu1 gpu2 gpu3] []; 2 [gpu0 gpu1 gpu2 gpu3] [gpu3]" || len(asked) > 0 {
		t.Errorf("the plugin was asked %s, and %d more times", got, len(asked))
	}
}

func TestAPreferredDeviceThatWasTakenMeanwhileIsPassedOver(t *testing.T) {
	r, p, _ := pluggedRig(t)
	expect.NoError(t, interleave(r, p, inPreference, func() error { return <-admitLater(t.Context(), r, "a", withGPU) }, func(ctx context.Context) error {
		p.SetBehavior(berthtest.PluginBehavior{})
		return <-admitLater(ctx, r, "b", withGPU)
	}))
	if a, b := devicesOf(r.MustAdmit("a", withGPU)), devicesOf(r.MustAdmit("b", withGPU)); a != "gpu0" || b != "gpu1" {
		t.Errorf("a has %s, and b has %s", a, b)
	}
}

// kubernetes#71212.
func TestAFailedBindIsForgotten(t *testing.T) {
	for want, reply := range map[string]func() (*api.AllocateResponse, error){
		"on fire":               func() (*api.AllocateResponse, error) { return nil, errors.New("on fire") },
		"no container response": func() (*api.AllocateResponse, error) { return nil, nil }, //nolint:nilnil // the fault under test
		"limit of 4 MiB": func() (*api.AllocateResponse, error) {
			return berthtest.AllocateReply([]string{strings.Repeat("x", 5<<20)}), nil
		},
		"reply has no": func() (*api.AllocateResponse, error) { return &api.AllocateResponse{}, nil },
	} {
		r, p, _ := pluggedRig(t)
		p.SetBehavior(berthtest.PluginBehavior{Allocate: func(context.Context, []string) (*api.AllocateResponse, error) { return reply() }})
		if refusal := r.MustRefuse("a", withGPU); !refusal.Retryable || refusal.Resource != gpu || !strings.Contains(refusal.Error(), want) {
			t.Errorf("got %v, retryable: %t; want %q", refusal, refusal.Retryable, want)
		}
		r.ExpectPhases("")
		p.SetBehavior(berthtest.PluginBehavior{})
		r.AwaitList(gpu, func() { p.SetDevices(testnode.GPUs(4, 0, 1)) })
		if place := r.MustAdmit("a", withGPU).Container("c0"); place.Devices[gpu][0] != "gpu2" || place.CPUs.String() != "4,12" {
			t.Errorf("the retry got %+v", place)
		}
	}
}

func TestAnAbandonedBindIsForgottenEvenBehindASlowDisk(t *testing.T) {
	r, p, _ := pluggedRig(t)
	hung, disk := newGate(), newGate()
	p.SetBehavior(berthtest.PluginBehavior{Allocate: hung.allocate})
	ctx, cancel := context.WithCancel(t.Context())
	abandoned := admitLater(ctx, r, "a", withGPU)
	<-hung.reached
	r.Disk().SetHook(disk.on(faultfs.SyncFile))
	slow := admitLater(t.Context(), r, "b", twoCPUs)
	<-disk.reached
	if cancel(); !errors.Is(<-abandoned, context.Canceled) {
		t.Error("Admit ignores its context")
	}
	disk.open()
	expect.NoError(t, <-slow)
	r.ExpectPhases("b:admitted")
}

func TestCommitPlansAgainWhenTheWorldHasMoved(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*testnode.Rig, *berthtest.Plugin)
		want      string
	}{
		"the device fails": {func(r *testnode.Rig, p *berthtest.Plugin) {
			r.AwaitList(gpu, func() { p.SetDevices(testnode.GPUs(4, 0)) })
		}, "gpu1"},
		"the plugin is replaced": {func(r *testnode.Rig, _ *berthtest.Plugin) {
			r.Plug(berthtest.PluginConfig{Prefers: true, Behavior: testnode.Preferring("gpu1")})
		}, "gpu1"},
	} {
		t.Run(name, func(t *testing.T) {
			r, p, _ := pluggedRig(t)
			g := newGate()
			inAllocate.stall(r, p, g)
			admitted := admitLater(t.Context(), r, "a", withGPU)
			<-g.reached
			test.meanwhile(r, p)
			g.open()
			expect.NoError(t, <-admitted)
			if got := r.MustStart("a", "1").Env; !slices.Equal(got, []ledger.KeyValue{{Key: "DEVICES", Value: test.want}}) {
				t.Errorf("got %v, want %s", got, test.want)
			}
		})
	}
}

func TestTwoAdmitsOfOnePodMakeOneBind(t *testing.T) {
	r, p, _ := pluggedRig(t)
	g := newGate()
	inAllocate.stall(r, p, g)
	first := admitLater(t.Context(), r, "a", withGPU)
	<-g.reached
	ctx := watched(t.Context())
	second := admitLater(ctx, r, "a", withGPU)
	<-ctx.waiting
	g.open()
	expect.NoError(t, errors.Join(<-first, <-second))
	if calls := g.passes.Load(); calls != 1 {
		t.Errorf("Allocate was called %d times", calls)
	}
}

func TestAWaitingAdmitTakesOverFromOneThatGivesUp(t *testing.T) {
	r, p, _ := pluggedRig(t)
	g := newGate()
	inAllocate.stall(r, p, g)
	leaving, cancel := context.WithCancel(t.Context())
	first := admitLater(leaving, r, "a", withGPU)
	<-g.reached
	ctx := watched(t.Context())
	second := admitLater(ctx, r, "a", withGPU)
	<-ctx.waiting
	if cancel(); !errors.Is(<-first, context.Canceled) {
		t.Error("Admit ignores its context")
	}
	g.open()
	expect.NoError(t, <-second)
	r.ExpectPhases("a:admitted")
}

func TestAReleaseEndsTheAdmitsThatWaitToo(t *testing.T) {
	r, p, _ := pluggedRig(t)
	var waiting <-chan error
	err := interleave(r, p, inAllocate, func() error { return <-admitLater(t.Context(), r, "a", withGPU) }, func(ctx context.Context) error {
		waiter := watched(t.Context())
		waiting = admitLater(waiter, r, "a", twoCPUs)
		<-waiter.waiting
		return releasingA(r)(ctx)
	})
	if other := <-waiting; !errors.Is(err, berth.ErrReleased) || !errors.Is(other, berth.ErrReleased) {
		t.Errorf("got %v and %v", err, other)
	}
	r.ExpectPhases("")
}

func TestCloseEndsAStart(t *testing.T) {
	r, p, _ := pluggedRig(t)
	r.MustAdmit("a", withGPU)
	err := interleave(r, p, inPreStart, func() error { _, err := r.PrepareContainer(t.Context(), "a", "c0"); return err },
		func(context.Context) error { return r.Close() })
	if !errors.Is(err, berth.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestAHungPluginDelaysNobodyElse(t *testing.T) {
	r, p, _ := pluggedRig(t)
	r.Plug(berthtest.PluginConfig{Resource: "example.com/nic"})
	g := newGate()
	inAllocate.stall(r, p, g)
	hung := admitLater(t.Context(), r, "hung", "cpu=8 memory=1Gi "+gpu+"=1")
	<-g.reached
	r.MustAdmit("b", twoCPUs+" example.com/nic=1")
	if refusal := r.MustRefuse("c", "cpu=8 memory=1Gi"); !refusal.Retryable || !strings.Contains(refusal.Error(), "default/hung (admitting)") {
		t.Errorf("got %v, retryable: %t", refusal, refusal.Retryable)
	}
	r.ExpectPhases("hung:admitting b:admitted")
	if r.Stop(); !errors.Is(<-hung, berth.ErrClosed) {
		t.Error("Close leaves an admission in flight")
	}
	testnode.Open(t, r.Setup).ExpectPhases("b:active")
}

func TestEveryCallHasADeadline(t *testing.T) {
	for _, at := range []point{inPreference, inAllocate, inPreStart} {
		t.Run(at.name, func(t *testing.T) {
			t.Parallel()
			config := testnode.SmallConfig(t)
			config.Devices.Timeout = 2 * time.Second
			r := testnode.OpenWithPlugins(t, config)
			at.stall(r, r.Plug(berthtest.PluginConfig{Prefers: true, PreStart: true}), newGate())
			err := <-admitLater(t.Context(), r, "a", withGPU)
			if err == nil {
				_, err = r.PrepareContainer(t.Context(), "a", "c0")
			}
			if !expect.ErrorAs[*berth.Refusal](t, err).Retryable || !errors.Is(err, plugin.ErrTimeout) || !strings.Contains(err.Error(), at.name) {
				t.Errorf("got %v", err)
			}
			expect.NoError(t, r.Release(t.Context(), "a"))
			r.ExpectPhases("")
		})
	}
}

func TestRepliesAreMergedAndSurviveARestart(t *testing.T) {
	r := testnode.OpenWithPlugins(t, testnode.SmallConfig(t))
	r.Plug(berthtest.PluginConfig{})
	r.Plug(berthtest.PluginConfig{Resource: "example.com/nic", Behavior: berthtest.PluginBehavior{
		Allocate: func(context.Context, []string) (*api.AllocateResponse, error) {
			return &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{{
				Envs:        map[string]string{"DEVICES": "loses", "NIC": "a\nb"},
				Mounts:      []*api.Mount{{ContainerPath: "/lib", HostPath: "/opt/lib", ReadOnly: true}},
				Devices:     []*api.DeviceSpec{{ContainerPath: "/dev/n", HostPath: "/dev/nic0", Permissions: "rw"}},
				Annotations: map[string]string{"k": "v"},
				CdiDevices:  []*api.CDIDevice{{Name: "example.com/nic=0"}},
			}}}, nil
		},
	}})
	r.MustAdmit("a", withGPU+" example.com/nic=1 example.com/not-berths=5")
	r.Stop()
	want := ledger.DeviceAccess{
		Env:         []ledger.KeyValue{{Key: "DEVICES", Value: "gpu0"}, {Key: "NIC", Value: "a\nb"}},
		Mounts:      []ledger.Mount{{ContainerPath: "/lib", HostPath: "/opt/lib", ReadOnly: true}},
		DeviceNodes: []ledger.DeviceNode{{ContainerPath: "/dev/n", HostPath: "/dev/nic0", Permissions: "rw"}},
		Annotations: []ledger.KeyValue{{Key: "k", Value: "v"}},
		CDIDevices:  []string{"example.com/nic=0"},
	}
	if got := testnode.Open(t, r.Setup).MustStart("a", "1").DeviceAccess; !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func TestAfterARebootTheSameDevicesAreAllocatedAgain(t *testing.T) {
	r, _, _ := pluggedRig(t)
	r.MustAdmit("a", withGPU)
	r.Stop()
	r.Setup.Machine.BootID = "second"
	r = testnode.OpenWithPlugins(t, r.Setup)
	notYet := func(why string) {
		t.Helper()
		_, err := r.PrepareContainer(t.Context(), "a", "c0")
		if refusal := expect.ErrorAs[*berth.Refusal](t, err); !refusal.Retryable || !strings.Contains(refusal.Error(), why) {
			t.Errorf("got %v, want %q", refusal, why)
		}
	}
	r.MustAdmit("a", withGPU)
	notYet("not connected")
	calls := make(chan []string, 8)
	p := r.Plug(berthtest.PluginConfig{Devices: testnode.GPUs(4, 0), Behavior: berthtest.PluginBehavior{
		Allocate: func(_ context.Context, ids []string) (*api.AllocateResponse, error) {
			calls <- ids
			return berthtest.AllocateReply([]string{"renewed"}), nil
		},
	}})
	notYet("gpu0 is not healthy")
	r.AwaitList(gpu, func() { p.SetDevices(testnode.GPUs(4)) })
	r.MustStart("a", "1")
	if env := r.MustStart("a", "2").Env; len(calls) != 1 || !slices.Equal(<-calls, []string{"gpu0"}) || env[0].Value != "renewed" {
		t.Errorf("got %v, with %d further calls", env, len(calls))
	}
}
