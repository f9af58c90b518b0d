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
	"github.com/berth/berth/internal/testing/faultfs"
)

func devicesOf(grant berth.Grant) string {
	var all []string
	for _, place := range grant.Containers() {
		all = append(all, strings.Join(place.Devices[gpu], ","))
	}
	return strings.Join(all, " ")
}

func preferring(ids ...string) berthtest.PluginBehavior {
	return berthtest.PluginBehavior{Prefer: func(context.Context, *api.ContainerPreferredAllocationRequest) ([]string, error) { return ids, nil }}
}

func TestAPreferenceIsUsedAsFarAsItIsSound(t *testing.T) {
	for name, test := range map[string]struct {
		behaviour berthtest.PluginBehavior
		want      string
	}{
		"sound":           {preferring("gpu4", "gpu3"), "gpu3,gpu4"},
		"taken":           {preferring("gpu0", "gpu4"), "gpu1,gpu4"},
		"unknown":         {preferring("gpu99", "", "gpu4"), "gpu1,gpu4"},
		"unhealthy":       {preferring("gpu5", "gpu4"), "gpu1,gpu4"},
		"on another node": {preferring("gpu9", "gpu4"), "gpu1,gpu4"},
		"repeated":        {preferring("gpu4", "gpu4", "gpu3"), "gpu3,gpu4"},
		"too few":         {preferring("gpu2"), "gpu1,gpu2"},
		"too many":        {preferring("gpu4", "gpu2", "gpu3"), "gpu2,gpu4"},
		"an error": {berthtest.PluginBehavior{Prefer: func(context.Context, *api.ContainerPreferredAllocationRequest) ([]string, error) {
			return nil, errors.New("no idea")
		}}, "gpu1,gpu2"},
	} {
		t.Run(name, func(t *testing.T) {
			r := openWithPlugins(t, smallConfig(t))
			p := r.plug(berthtest.PluginConfig{Devices: gpus(12, 5), Prefers: true})
			r.admit("first", withGPU)
			p.SetBehavior(test.behaviour)
			if got := devicesOf(r.admit("a", twoCPUs+" "+gpu+"=2")); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestInitContainersFollowTheAppsDevices(t *testing.T) {
	r := openWithPlugins(t, smallConfig(t))
	asked := make(chan string, 8)
	r.plug(berthtest.PluginConfig{Devices: gpus(8), Prefers: true, Behavior: berthtest.PluginBehavior{
		Prefer: func(_ context.Context, request *api.ContainerPreferredAllocationRequest) ([]string, error) {
			asked <- fmt.Sprint(request.GetAllocationSize(), request.GetAvailableDeviceIDs(), request.GetMustIncludeDeviceIDs())
			highest := slices.Clone(request.GetAvailableDeviceIDs())
			slices.Reverse(highest)
			return highest, nil
		},
	}})
	if got := devicesOf(r.admit("a", "init "+twoCPUs+" "+gpu+"=2", "init "+withGPU, withGPU)); got != "gpu2,gpu3 gpu3 gpu3" {
		t.Errorf("got %s", got)
	}
	if got := <-asked + "; " + <-asked; got != "1 [gpu0 gpu1 gpu2 gpu3] []; 2 [gpu0 gpu1 gpu2 gpu3] [gpu3]" || len(asked) > 0 {
		t.Errorf("the plugin was asked %s, and %d more times", got, len(asked))
	}
}

func TestAPreferredDeviceThatWasTakenMeanwhileIsPassedOver(t *testing.T) {
	r, p, _ := pluggedRig(t)
	must(t, interleave(r, p, inPreference, func() error { return <-r.admitLater(t.Context(), "a", withGPU) }, func(ctx context.Context) error {
		p.SetBehavior(berthtest.PluginBehavior{})
		return <-r.admitLater(ctx, "b", withGPU)
	}))
	if a, b := devicesOf(r.admit("a", withGPU)), devicesOf(r.admit("b", withGPU)); a != "gpu0" || b != "gpu1" {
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
		if refusal := r.refuse("a", withGPU); !refusal.Retryable || refusal.Resource != gpu || !strings.Contains(refusal.Error(), want) {
			t.Errorf("got %v, retryable: %t; want %q", refusal, refusal.Retryable, want)
		}
		r.expect("")
		p.SetBehavior(berthtest.PluginBehavior{})
		r.awaitList(gpu, func() { p.SetDevices(gpus(4, 0, 1)) })
		if place := r.admit("a", withGPU).Container("c0"); place.Devices[gpu][0] != "gpu2" || place.CPUs.String() != "4,12" {
			t.Errorf("the retry got %+v", place)
		}
	}
}

func TestAnAbandonedBindIsForgottenEvenBehindASlowDisk(t *testing.T) {
	r, p, _ := pluggedRig(t)
	hung, disk := newGate(), newGate()
	p.SetBehavior(berthtest.PluginBehavior{Allocate: hung.allocate})
	ctx, cancel := context.WithCancel(t.Context())
	abandoned := r.admitLater(ctx, "a", withGPU)
	<-hung.reached
	r.disk().SetHook(disk.on(faultfs.SyncFile))
	slow := r.admitLater(t.Context(), "b", twoCPUs)
	<-disk.reached
	if cancel(); !errors.Is(<-abandoned, context.Canceled) {
		t.Error("Admit ignores its context")
	}
	disk.open()
	must(t, <-slow)
	r.expect("b:admitted")
}

func TestCommitPlansAgainWhenTheWorldHasMoved(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*rig, *berthtest.Plugin)
		want      string
	}{
		"the device fails": {func(r *rig, p *berthtest.Plugin) { r.awaitList(gpu, func() { p.SetDevices(gpus(4, 0)) }) }, "gpu1"},
		"the plugin is replaced": {func(r *rig, _ *berthtest.Plugin) {
			r.plug(berthtest.PluginConfig{Prefers: true, Behavior: preferring("gpu1")})
		}, "gpu1"},
	} {
		t.Run(name, func(t *testing.T) {
			r, p, _ := pluggedRig(t)
			g := newGate()
			inAllocate.stall(r, p, g)
			admitted := r.admitLater(t.Context(), "a", withGPU)
			<-g.reached
			test.meanwhile(r, p)
			g.open()
			must(t, <-admitted)
			if got := r.start("a", "1").Env; !slices.Equal(got, []ledger.KeyValue{{Key: "DEVICES", Value: test.want}}) {
				t.Errorf("got %v, want %s", got, test.want)
			}
		})
	}
}

func TestTwoAdmitsOfOnePodMakeOneBind(t *testing.T) {
	r, p, _ := pluggedRig(t)
	g := newGate()
	inAllocate.stall(r, p, g)
	first := r.admitLater(t.Context(), "a", withGPU)
	<-g.reached
	ctx := watched(t.Context())
	second := r.admitLater(ctx, "a", withGPU)
	<-ctx.waiting
	g.open()
	must(t, errors.Join(<-first, <-second))
	if calls := g.passes.Load(); calls != 1 {
		t.Errorf("Allocate was called %d times", calls)
	}
}

func TestAWaitingAdmitTakesOverFromOneThatGivesUp(t *testing.T) {
	r, p, _ := pluggedRig(t)
	g := newGate()
	inAllocate.stall(r, p, g)
	leaving, cancel := context.WithCancel(t.Context())
	first := r.admitLater(leaving, "a", withGPU)
	<-g.reached
	ctx := watched(t.Context())
	second := r.admitLater(ctx, "a", withGPU)
	<-ctx.waiting
	if cancel(); !errors.Is(<-first, context.Canceled) {
		t.Error("Admit ignores its context")
	}
	g.open()
	must(t, <-second)
	r.expect("a:admitted")
}

func TestAReleaseEndsTheAdmitsThatWaitToo(t *testing.T) {
	r, p, _ := pluggedRig(t)
	var waiting <-chan error
	err := interleave(r, p, inAllocate, func() error { return <-r.admitLater(t.Context(), "a", withGPU) }, func(ctx context.Context) error {
		waiter := watched(t.Context())
		waiting = r.admitLater(waiter, "a", twoCPUs)
		<-waiter.waiting
		return r.releasingA(ctx)
	})
	if other := <-waiting; !errors.Is(err, berth.ErrReleased) || !errors.Is(other, berth.ErrReleased) {
		t.Errorf("got %v and %v", err, other)
	}
	r.expect("")
}

func TestCloseEndsAStart(t *testing.T) {
	r, p, _ := pluggedRig(t)
	r.admit("a", withGPU)
	err := interleave(r, p, inPreStart, func() error { _, err := r.PrepareContainer(t.Context(), "a", "c0"); return err },
		func(context.Context) error { return r.Close() })
	if !errors.Is(err, berth.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestAHungPluginDelaysNobodyElse(t *testing.T) {
	r, p, _ := pluggedRig(t)
	r.plug(berthtest.PluginConfig{Resource: "example.com/nic"})
	g := newGate()
	inAllocate.stall(r, p, g)
	hung := r.admitLater(t.Context(), "hung", "cpu=8 memory=1Gi "+gpu+"=1")
	<-g.reached
	r.admit("b", twoCPUs+" example.com/nic=1")
	if refusal := r.refuse("c", "cpu=8 memory=1Gi"); !refusal.Retryable || !strings.Contains(refusal.Error(), "default/hung (admitting)") {
		t.Errorf("got %v, retryable: %t", refusal, refusal.Retryable)
	}
	r.expect("hung:admitting b:admitted")
	if r.close(); !errors.Is(<-hung, berth.ErrClosed) {
		t.Error("Close leaves an admission in flight")
	}
	open(t, r.config).expect("b:active")
}

func TestEveryCallHasADeadline(t *testing.T) {
	for _, at := range []point{inPreference, inAllocate, inPreStart} {
		t.Run(at.name, func(t *testing.T) {
			t.Parallel()
			config := smallConfig(t)
			config.Devices.Timeout = 2 * time.Second
			r := openWithPlugins(t, config)
			at.stall(r, r.plug(berthtest.PluginConfig{Prefers: true, PreStart: true}), newGate())
			err := <-r.admitLater(t.Context(), "a", withGPU)
			if err == nil {
				_, err = r.PrepareContainer(t.Context(), "a", "c0")
			}
			if !refusalIn(t, err).Retryable || !errors.Is(err, plugin.ErrTimeout) || !strings.Contains(err.Error(), at.name) {
				t.Errorf("got %v", err)
			}
			must(t, r.releasingA(t.Context()))
			r.expect("")
		})
	}
}

func TestRepliesAreMergedAndSurviveARestart(t *testing.T) {
	r := openWithPlugins(t, smallConfig(t))
	r.plug(berthtest.PluginConfig{})
	r.plug(berthtest.PluginConfig{Resource: "example.com/nic", Behavior: berthtest.PluginBehavior{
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
	r.admit("a", withGPU+" example.com/nic=1 example.com/not-berths=5")
	r.close()
	want := ledger.DeviceAccess{
		Env:         []ledger.KeyValue{{Key: "DEVICES", Value: "gpu0"}, {Key: "NIC", Value: "a\nb"}},
		Mounts:      []ledger.Mount{{ContainerPath: "/lib", HostPath: "/opt/lib", ReadOnly: true}},
		DeviceNodes: []ledger.DeviceNode{{ContainerPath: "/dev/n", HostPath: "/dev/nic0", Permissions: "rw"}},
		Annotations: []ledger.KeyValue{{Key: "k", Value: "v"}},
		CDIDevices:  []string{"example.com/nic=0"},
	}
	if got := open(t, r.config).start("a", "1").DeviceAccess; !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func TestAfterARebootTheSameDevicesAreAllocatedAgain(t *testing.T) {
	r, _, _ := pluggedRig(t)
	r.admit("a", withGPU)
	r.close()
	r.config.Machine.BootID = "second"
	r = openWithPlugins(t, r.config)
	notYet := func(why string) {
		t.Helper()
		_, err := r.PrepareContainer(t.Context(), "a", "c0")
		if refusal := refusalIn(t, err); !refusal.Retryable || !strings.Contains(refusal.Error(), why) {
			t.Errorf("got %v, want %q", refusal, why)
		}
	}
	r.admit("a", withGPU)
	notYet("not connected")
	calls := make(chan []string, 8)
	p := r.plug(berthtest.PluginConfig{Devices: gpus(4, 0), Behavior: berthtest.PluginBehavior{
		Allocate: func(_ context.Context, ids []string) (*api.AllocateResponse, error) {
			calls <- ids
			return berthtest.AllocateReply([]string{"renewed"}), nil
		},
	}})
	notYet("gpu0 is not healthy")
	r.awaitList(gpu, func() { p.SetDevices(gpus(4)) })
	r.start("a", "1")
	if env := r.start("a", "2").Env; len(calls) != 1 || !slices.Equal(<-calls, []string{"gpu0"}) || env[0].Value != "renewed" {
		t.Errorf("got %v, with %d further calls", env, len(calls))
	}
}
