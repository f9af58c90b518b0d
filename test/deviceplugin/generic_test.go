//go:build thirdparty

// Package deviceplugin runs an unmodified third-party device plugin against Berth: make test-plugin.
package deviceplugin

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

const resource = "example.com/null"

func start(t *testing.T, config berth.Config) (node *berth.Node, stop func()) {
	t.Helper()
	node, err := berth.Open(t.Context(), config)
	expect.NoError(t, err)
	ran := make(chan error, 1)
	go func() { ran <- node.Run(context.Background()) }()
	return node, func() { expect.NoError(t, errors.Join(node.Close(), <-ran)) }
}

func awaitDevices(t *testing.T, node *berth.Node) {
	t.Helper()
	for {
		changed := node.DevicesChanged()
		if count := node.DeviceStatus().Allocatable[resource]; count.Value() == 2 {
			return
		}
		select {
		case <-changed:
		case <-time.After(2 * time.Minute):
			t.Fatal("the plugin has not registered")
		}
	}
}

func admit(t *testing.T, node *berth.Node, name string) (ids []string) {
	t.Helper()
	pod := testpod.New(name, resource+"=1")
	grant, err := node.Admit(t.Context(), pod)
	expect.NoError(t, err)
	options, err := node.PrepareContainer(t.Context(), pod.UID, "c0")
	if expect.NoError(t, err); len(options.DeviceNodes) != 1 || options.DeviceNodes[0].HostPath != "/dev/null" {
		t.Fatalf("pod %s gets the device nodes %v", name, options.DeviceNodes)
	}
	return grant.Container("c0").Devices[resource]
}

func TestGenericDevicePlugin(t *testing.T) {
	dir, err := os.MkdirTemp("/tmp", "b") //nolint:usetesting // the plugin's socket has a long name
	expect.NoError(t, err)
	defer os.RemoveAll(dir)
	machine, err := topology.Synthetic{MemoryPerNode: 1 << 30}.Build()
	expect.NoError(t, err)
	config := berth.Config{Machine: machine, StateDir: filepath.Join(dir, "state"), Devices: plugin.Config{Dir: dir}}
	node, stop := start(t, config)

	cmd := exec.CommandContext(t.Context(), "generic-device-plugin", "--plugin-directory", dir, "--listen", "127.0.0.1:0",
		"--domain", "example.com", "--device", `{"name": "null", "groups": [{"count": 2, "paths": [{"path": "/dev/null"}]}]}`)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	expect.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it has been killed by then
	awaitDevices(t, node)
	first := admit(t, node, "a")
	stop()

	node, stop = start(t, config)
	defer stop()
	if kept := admit(t, node, "a"); !slices.Equal(kept, first) {
		t.Errorf("the pod had %v, and has %v after the restart", first, kept)
	}
	awaitDevices(t, node)
	if second := admit(t, node, "b"); len(second) != 1 || slices.Equal(second, first) {
		t.Errorf("the two pods have %v and %v", first, second)
	}
}
