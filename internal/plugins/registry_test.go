package plugins_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/unixsock"
)

func expectGPUs(r *testnode.Rig, want string) {
	r.T.Helper()
	status := r.DeviceStatus()
	capacity, allocatable := status.Capacity[gpu], status.Allocatable[gpu]
	got := fmt.Sprintf("%v of %v", &allocatable, &capacity)
	for _, resource := range r.DeviceHealth("a", "c0") {
		got += fmt.Sprintf(", %s %s", resource.Resources[0].ResourceID, resource.Resources[0].Health)
	}
	if got != want {
		r.T.Fatalf("the GPUs are %q, want %q", got, want)
	}
}

func startPlugin(t *testing.T, config berthtest.PluginConfig) *berthtest.Plugin {
	t.Helper()
	config.Resource, config.Devices = gpu, testnode.GPUs(4)
	p, err := berthtest.StartPlugin(t.Context(), config)
	expect.NoError(t, err)
	t.Cleanup(p.Stop)
	return p
}

func TestBadRegistrationsAreRefused(t *testing.T) {
	r := testnode.OpenWithPlugins(t, testnode.SmallConfig(t))
	dir, outside := r.Setup.Devices.Dir, filepath.Join(testnode.ShortDir(t), "p.sock")
	startPlugin(t, berthtest.PluginConfig{Socket: outside})
	expect.NoError(t, errors.Join(os.Symlink(outside, filepath.Join(dir, "link.sock")), os.Symlink(filepath.Dir(outside), filepath.Join(dir, "linked"))))
	for _, test := range []struct{ version, resource, endpoint, want string }{
		{"v1alpha", gpu, "p.sock", "only v1beta1 is supported"},
		{api.Version, "gpu", "p.sock", `"gpu" is invalid`},
		{api.Version, "kubernetes.io/gpu", "p.sock", "is invalid"},
		{api.Version, "requests.example.com/gpu", "p.sock", "is invalid"},
		{api.Version, "example.com/a gpu", "p.sock", "is invalid"},
		{api.Version, gpu, "", "inside the plugin folder"},
		{api.Version, gpu, "kubelet.sock", "inside the plugin folder"},
		{api.Version, gpu, outside, "inside the plugin folder"},
		{api.Version, gpu, "../" + filepath.Base(filepath.Dir(outside)) + "/p.sock", "inside the plugin folder"},
		{api.Version, gpu, "link.sock", "inside the plugin folder"},
		{api.Version, gpu, "linked/later.sock", "inside the plugin folder"},
	} {
		conn, err := unixsock.Dial(filepath.Join(dir, "kubelet.sock"))
		expect.NoError(t, err)
		request := &api.RegisterRequest{Version: test.version, ResourceName: test.resource, Endpoint: test.endpoint}
		_, err = api.NewRegistrationClient(conn).Register(t.Context(), request)
		expect.NoError(t, conn.Close())
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v gave %v", test, err)
		}
	}
	if status := r.DeviceStatus(); len(status.Capacity) > 0 {
		t.Errorf("the node has %v", status.Capacity)
	}
}

func TestOldSocketsGoAtTheStartUnlessAnotherKubeletIsLive(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Devices.Dir = testnode.ShortDir(t)
	old, file := filepath.Join(config.Devices.Dir, "old.sock"), filepath.Join(config.Devices.Dir, "kubelet_internal_checkpoint")
	startPlugin(t, berthtest.PluginConfig{Socket: old})
	expect.NoError(t, os.WriteFile(file, nil, 0o600))
	r := testnode.OpenWithPlugins(t, config)
	if _, err := os.Stat(old); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the old socket: %v", err)
	}

	r.Plug(berthtest.PluginConfig{Socket: old})
	config.FS = testnode.SmallConfig(t).FS
	second, err := berth.Open(t.Context(), config)
	expect.NoError(t, err)
	if err := errors.Join(second.Run(t.Context()), second.Close()); !errors.Is(err, unixsock.ErrLive) {
		t.Errorf("a second node's Run gave %v", err)
	}
	for _, kept := range []string{old, file} {
		_, err := os.Stat(kept)
		expect.NoError(t, err)
	}
}

func TestAVanishedPluginsResourceIsDroppedAfterFiveMinutes(t *testing.T) {
	config, clock := testnode.SmallConfig(t), testingclock.NewFakeClock(time.Now())
	config.Clock = clock
	r := testnode.OpenWithPlugins(t, config)
	p := r.Plug(berthtest.PluginConfig{Prefers: true, PreStart: true})
	r.MustAdmit("a", withGPU)
	expectGPUs(r, "4 of 4, gpu0 Healthy")
	r.AwaitList(gpu, func() { p.SetDevices(append(testnode.GPUs(4, 0), testnode.GPUs(4)[0], berthtest.Device(""))) })
	expectGPUs(r, "3 of 4, gpu0 Unhealthy")

	p.Stop()
	r.AwaitPool(gpu, testnode.Disconnected)
	gone := clock.Now()
	expectGPUs(r, "0 of 4, gpu0 Unhealthy")
	expect.Eventually(t, "the drop", func() bool {
		clock.Step(10 * time.Second)
		return slices.Equal(r.DeviceStatus().Dropped, []v1.ResourceName{gpu})
	})
	if waited := clock.Since(gone); waited < 5*time.Minute {
		t.Errorf("dropped after %v", waited)
	}
	if !r.MustRefuse("b", withGPU).Retryable || r.MustRefuse("b", "cpu=9 memory=1Gi "+gpu+"=1").Retryable {
		t.Error("a refusal is retryable exactly if the plugin is the only obstacle")
	}

	r.Stop()
	r = testnode.OpenWithPlugins(t, r.Setup)
	expectGPUs(r, "0 of 0, gpu0 Unknown")
	r.Plug(berthtest.PluginConfig{})
	expect.Equal(t, allDevices(r.MustAdmit("b", withGPU)), "gpu1")
}

func TestAnOldInstancesExitLeavesItsReplacement(t *testing.T) {
	for _, sameSocket := range []bool{false, true} {
		r := testnode.OpenWithPlugins(t, testnode.SmallConfig(t))
		socket := filepath.Join(r.Setup.Devices.Dir, "p.sock")
		old := r.Plug(berthtest.PluginConfig{Socket: socket})
		if expect.NoError(t, os.Remove(socket)); !sameSocket {
			socket = ""
		}
		r.Plug(berthtest.PluginConfig{Socket: socket, Devices: testnode.GPUs(6)})
		changed := r.DevicesChanged()
		if old.Stop(); !sameSocket {
			<-changed
		}
		r.MustAdmit("a", withGPU)
		expectGPUs(r, "6 of 6, gpu0 Healthy")
	}
}

func TestThePluginWatcher(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Devices.WatchDir = testnode.ShortDir(t)
	at := func(name string) string { return filepath.Join(config.Devices.WatchDir, name) }
	early := startPlugin(t, berthtest.PluginConfig{Socket: at("early.sock")})
	csi := startPlugin(t, berthtest.PluginConfig{Socket: at("csi.sock"), Info: &registration.PluginInfo{Type: registration.CSIPlugin}})
	r := testnode.Open(t, config)
	if verdict := <-early.Verdicts; !verdict.GetPluginRegistered() {
		t.Fatal(verdict.GetError())
	}
	r.AwaitPool(gpu, ledger.DevicePool.Connected)
	r.MustAdmit("a", withGPU)

	expect.NoError(t, os.Remove(at("early.sock")))
	r.AwaitPool(gpu, testnode.Disconnected)
	r.AwaitList(gpu, func() { startPlugin(t, berthtest.PluginConfig{Socket: at("sub/late.sock")}) })
	expectGPUs(r, "4 of 4, gpu0 Healthy")

	for want, info := range map[string]*registration.PluginInfo{
		"v1beta1": {Type: registration.DevicePlugin, Name: gpu, SupportedVersions: []string{"v9"}},
		"folder":  {Type: registration.DevicePlugin, Name: gpu, SupportedVersions: []string{api.Version}, Endpoint: filepath.Join(testnode.ShortDir(t), "p.sock")},
	} {
		verdict := <-startPlugin(t, berthtest.PluginConfig{Socket: at(want + ".sock"), Info: info}).Verdicts
		if verdict.GetPluginRegistered() || !strings.Contains(verdict.GetError(), want) {
			t.Errorf("got %v, want %q", verdict, want)
		}
	}
	if len(csi.Verdicts) > 0 {
		t.Error("another watcher's plugin was given a verdict")
	}
}

func TestTheWatcherOutlivesFoldersThatMoveAway(t *testing.T) {
	config, elsewhere := testnode.SmallConfig(t), filepath.Join(testnode.ShortDir(t), "old")
	config.Devices.WatchDir = testnode.ShortDir(t)
	r, sub := testnode.Open(t, config), filepath.Join(config.Devices.WatchDir, "sub")
	for range 10 {
		var p *berthtest.Plugin
		r.AwaitList(gpu, func() { p = startPlugin(t, berthtest.PluginConfig{Socket: filepath.Join(sub, "p.sock")}) })
		p.Stop()
		r.AwaitPool(gpu, testnode.Disconnected)
		expect.NoError(t, errors.Join(os.Rename(sub, elsewhere), os.Remove(elsewhere)))
	}
}

func TestCloseEndsARegistrationThatAwaitsRun(t *testing.T) {
	node, err := berth.Open(t.Context(), testnode.SmallConfig(t))
	expect.NoError(t, err)
	endpoint := plugin.Endpoint{Resource: gpu, Socket: "p.sock", Versions: []string{api.Version}}
	registered := make(chan error, 1)
	go func() { registered <- node.RegisterDevicePlugin(t.Context(), endpoint) }()
	if expect.NoError(t, node.Close()); !errors.Is(<-registered, berth.ErrClosed) {
		t.Error("the registration did not fail with ErrClosed")
	}
}

func TestAHostsOwnWatcher(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	endpoint := plugin.Endpoint{Resource: gpu, Socket: filepath.Join(testnode.ShortDir(t), "odd%name?.sock"), Versions: []string{api.Version}}
	startPlugin(t, berthtest.PluginConfig{Socket: endpoint.Socket})
	r.AwaitList(gpu, func() { expect.NoError(t, r.RegisterDevicePlugin(t.Context(), endpoint)) })
	expectGPUs(r, "4 of 4")
	r.DeregisterDevicePlugin(gpu, endpoint.Socket)
	r.AwaitPool(gpu, testnode.Disconnected)
	expectGPUs(r, "0 of 4")
}

func TestADeletedRegistrationSocketComesBack(t *testing.T) {
	t.Parallel()
	r := testnode.OpenWithPlugins(t, testnode.SmallConfig(t))
	expect.NoError(t, os.RemoveAll(r.Setup.Devices.Dir))
	expect.Eventually(t, "kubelet.sock", func() bool {
		_, err := os.Stat(filepath.Join(r.Setup.Devices.Dir, "kubelet.sock"))
		return err == nil
	})
	r.Plug(berthtest.PluginConfig{})
	expect.Equal(t, allDevices(r.MustAdmit("a", withGPU)), "gpu0")
}
