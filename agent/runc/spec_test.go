package runc_test

import (
	"fmt"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/runc"
	"github.com/berth/berth/state"
)

func ExampleApply() {
	options := berth.ContainerOptions{CPUs: cpuset.New(2, 3), Mems: cpuset.New(0), Exclusive: true} // from PrepareContainer
	options.Env = []state.KeyValue{{Key: "GPU", Value: "0"}, {Key: "TERM", Value: "the plugin's"}}
	options.Mounts = []state.Mount{{ContainerPath: "/lib/gpu", HostPath: "/opt/gpu", ReadOnly: true}}
	options.DeviceNodes = []state.DeviceNode{{ContainerPath: "/dev/gpu", HostPath: "/dev/zero", Permissions: "rw"}}

	spec := &specs.Spec{
		Process: &specs.Process{Env: []string{"TERM=xterm"}},
		Linux:   &specs.Linux{Resources: &specs.LinuxResources{CPU: &specs.LinuxCPU{Quota: new(int64(200000))}}},
	}
	if err := runc.Apply(spec, options); err != nil {
		fmt.Println(err)
	}
	cpu, device, rule := spec.Linux.Resources.CPU, spec.Linux.Devices[0], spec.Linux.Resources.Devices[0]
	fmt.Println(cpu.Cpus, cpu.Mems, cpu.Quota, spec.Process.Env, spec.Mounts[0].Options)
	fmt.Println(device.Path, device.Type, device.Major, device.Minor, rule.Allow, rule.Access)
	// Output:
	// 2-3 0 <nil> [TERM=xterm GPU=0] [rbind rprivate ro]
	// /dev/gpu c 1 5 true rw
}

func TestApplyNamesADeviceThatIsNotThere(t *testing.T) {
	for want, access := range map[string]state.DeviceAccess{
		"/dev/absent":           {DeviceNodes: []state.DeviceNode{{HostPath: "/dev/absent"}}},
		"example.com/gpu=ghost": {CDIDevices: []string{"example.com/gpu=ghost"}},
	} {
		if err := runc.Apply(&specs.Spec{}, berth.ContainerOptions{DeviceAccess: access}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAContainerThatIsGoneNeedsNoMove(t *testing.T) {
	move := berth.Move{RunningContainer: berth.RunningContainer{ID: "gone"}, CPUs: cpuset.New(0)}
	if err := (runc.Runtime{Root: t.TempDir()}).Move(t.Context(), move); err != nil {
		t.Error(err)
	}
}
