package berth_test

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

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/unixsock"
)

func (r *rig) expectGPUs(want string) {
	r.t.Helper()
	status := r.DeviceStatus()
	capacity, allocatable := status.Capacity[gpu], status.Allocatable[gpu]
	got := fmt.Sprintf("%v of %v", &allocatable, &capacity)
	for _, resource := range r.DeviceHealth("a", "c0") {
		got += fmt.Sprintf(", %s %s", resource.Resources[0].ResourceID, resource.Resources[0].Health)
	}
	if got != want {
		r.t.Fatalf("the GPUs are %q, want %q", got, want)
	}
}

func startPlugin(t *testing.T, config berthtest.PluginConfig) *berthtest.Plugin {
	t.Helper()
	config.Resource, config.Devices = gpu, gpus(4)
	p, err := berthtest.StartPlugin(t.Context(), config)
	must(t, err)
	t.Cleanup(p.Stop)
	return p
}

func TestBadRegistrationsAreRefused(t *testing.T) {
	r := openWithPlugins(t, smallConfig(t))
	dir, outside := r.config.Devices.Dir, filepath.Join(shortDir(t), "p.sock")
	startPlugin(t, berthtest.PluginConfig{Socket: outside})
	must(t, errors.Join(os.Symlink(outside, filepath.Join(dir, "link.sock")), os.Symlink(filepath.Dir(outside), filepath.Join(dir, "linked"))))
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
		must(t, err)
		request := &api.RegisterRequest{Version: test.version, ResourceName: test.resource, Endpoint: test.endpoint}
		_, err = api.NewRegistrationClient(conn).Register(t.Context(), request)
		must(t, conn.Close())
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v gave %v", test, err)
		}
	}
	if status := r.DeviceStatus(); len(status.Capacity) > 0 {
		t.Errorf("the node has %v", status.Capacity)
	}
}

func TestOldSocketsGoAtTheStartUnlessAnotherKubeletIsLive(t *testing.T) {
	config := smallConfig(t)
	config.Devices.Dir = shortDir(t)
	old, file := filepath.Join(config.Devices.Dir, "old.sock"), filepath.Join(config.Devices.Dir, "kubelet_internal_checkpoint")
	startPlugin(t, berthtest.PluginConfig{Socket: old})
	must(t, os.WriteFile(file, nil, 0o600))
	r := openWithPlugins(t, config)
	if _, err := os.Stat(old); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the old socket: %v", err)
	}

	r.plug(berthtest.PluginConfig{Socket: old})
	config.FS = smallConfig(t).FS
	second, err := berth.Open(t.Context(), config)
	must(t, err)
	if err := errors.Join(second.Run(t.Context()), second.Close()); !errors.Is(err, unixsock.ErrLive) {
		t.Errorf("a second node's Run gave %v", err)
	}
	for _, kept := range []string{old, file} {
		_, err := os.Stat(kept)
		must(t, err)
	}
}

func TestAVanishedPluginsResourceIsDroppedAfterFiveMinutes(t *testing.T) {
	r, p, clock := pluggedRig(t)
	r.admit("a", withGPU)
	r.expectGPUs("4 of 4, gpu0 Healthy")
	r.awaitList(gpu, func() { p.SetDevices(append(gpus(4, 0), gpus(4)[0], berthtest.Device(""))) })
	r.expectGPUs("3 of 4, gpu0 Unhealthy")

	p.Stop()
	r.awaitPool(gpu, disconnected)
	gone := clock.Now()
	r.expectGPUs("0 of 4, gpu0 Unhealthy")
	eventually(t, "the drop", func() bool {
		clock.Step(10 * time.Second)
		return slices.Equal(r.DeviceStatus().Dropped, []v1.ResourceName{gpu})
	})
	if waited := clock.Since(gone); waited < 5*time.Minute {
		t.Errorf("dropped after %v", waited)
	}
	if !r.refuse("b", withGPU).Retryable || r.refuse("b", "cpu=9 memory=1Gi "+gpu+"=1").Retryable {
		t.Error("a refusal is retryable exactly if the plugin is the only obstacle")
	}

	r.close()
	r = openWithPlugins(t, r.config)
	r.expectGPUs("0 of 0, gpu0 Unknown")
	r.plug(berthtest.PluginConfig{})
	if got := devicesOf(r.admit("b", withGPU)); got != "gpu1" {
		t.Errorf("got %s", got)
	}
}

func TestAnOldInstancesExitLeavesItsReplacement(t *testing.T) {
	for _, sameSocket := range []bool{false, true} {
		r := openWithPlugins(t, smallConfig(t))
		socket := filepath.Join(r.config.Devices.Dir, "p.sock")
		old := r.plug(berthtest.PluginConfig{Socket: socket})
		if must(t, os.Remove(socket)); !sameSocket {
			socket = ""
		}
		r.plug(berthtest.PluginConfig{Socket: socket, Devices: gpus(6)})
		changed := r.DevicesChanged()
		if old.Stop(); !sameSocket {
			<-changed
		}
		r.admit("a", withGPU)
		r.expectGPUs("6 of 6, gpu0 Healthy")
	}
}

func TestThePluginWatcher(t *testing.T) {
	config := smallConfig(t)
	config.Devices.WatchDir = shortDir(t)
	at := func(name string) string { return filepath.Join(config.Devices.WatchDir, name) }
	early := startPlugin(t, berthtest.PluginConfig{Socket: at("early.sock")})
	csi := startPlugin(t, berthtest.PluginConfig{Socket: at("csi.sock"), Info: &registration.PluginInfo{Type: registration.CSIPlugin}})
	r := open(t, config)
	if verdict := <-early.Verdicts; !verdict.GetPluginRegistered() {
		t.Fatal(verdict.GetError())
	}
	r.awaitPool(gpu, ledger.DevicePool.Connected)
	r.admit("a", withGPU)

	must(t, os.Remove(at("early.sock")))
	r.awaitPool(gpu, disconnected)
	r.awaitList(gpu, func() { startPlugin(t, berthtest.PluginConfig{Socket: at("sub/late.sock")}) })
	r.expectGPUs("4 of 4, gpu0 Healthy")

	for want, info := range map[string]*registration.PluginInfo{
		"v1beta1": {Type: registration.DevicePlugin, Name: gpu, SupportedVersions: []string{"v9"}},
		"folder":  {Type: registration.DevicePlugin, Name: gpu, SupportedVersions: []string{api.Version}, Endpoint: filepath.Join(shortDir(t), "p.sock")},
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
	config, elsewhere := smallConfig(t), filepath.Join(shortDir(t), "old")
	config.Devices.WatchDir = shortDir(t)
	r, sub := open(t, config), filepath.Join(config.Devices.WatchDir, "sub")
	for range 10 {
		var p *berthtest.Plugin
		r.awaitList(gpu, func() { p = startPlugin(t, berthtest.PluginConfig{Socket: filepath.Join(sub, "p.sock")}) })
		p.Stop()
		r.awaitPool(gpu, disconnected)
		must(t, errors.Join(os.Rename(sub, elsewhere), os.Remove(elsewhere)))
	}
}

func TestCloseEndsARegistrationThatAwaitsRun(t *testing.T) {
	node, err := berth.Open(t.Context(), smallConfig(t))
	must(t, err)
	registered := background(func() error {
		return node.RegisterDevicePlugin(t.Context(), plugin.Endpoint{Resource: gpu, Socket: "p.sock", Versions: []string{api.Version}})
	})
	if must(t, node.Close()); !errors.Is(<-registered, berth.ErrClosed) {
		t.Error("the registration did not fail with ErrClosed")
	}
}

func TestAHostsOwnWatcher(t *testing.T) {
	r := open(t, smallConfig(t))
	endpoint := plugin.Endpoint{Resource: gpu, Socket: filepath.Join(shortDir(t), "odd%name?.sock"), Versions: []string{api.Version}}
	startPlugin(t, berthtest.PluginConfig{Socket: endpoint.Socket})
	r.awaitList(gpu, func() { must(t, r.RegisterDevicePlugin(t.Context(), endpoint)) })
	r.expectGPUs("4 of 4")
	r.DeregisterDevicePlugin(gpu, endpoint.Socket)
	r.awaitPool(gpu, disconnected)
	r.expectGPUs("0 of 4")
}
