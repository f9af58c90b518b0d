package plugin_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/containerd/nri/pkg/api"
	resourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
)

func (r *rig) reloadClasses(_ context.Context, now planner.Config) (_ planner.Config, err error) {
	r.change(func() { now.Classes, err = berthconfig.Parse([]byte("classes: [" + r.classes + "]")) })
	return now, err
}

func (r *rig) define(classes string) {
	r.change(func() { r.classes = classes })
	expect.Eventually(r.t, "the classes", func() bool { return r.Node().Config().Classes.Classes != nil })
}

func TestASharedPodFollowsTheKubeletsDevices(t *testing.T) {
	r := newRig(t)
	r.define("{name: local, cpus: shared-local}")
	onNode1 := &resourcesapi.TopologyInfo{Nodes: []*resourcesapi.NUMANode{{ID: 1}}}
	r.change(func() {
		r.devices = []*resourcesapi.ContainerDevices{
			{ResourceName: "example.com/gpu", DeviceIds: []string{"g0"}, Topology: onNode1},
		}
	})
	expect.Equal(t, r.run(testpod.InClass("local", "feeder", burstable+" example.com/gpu=1"), "api"), "4-7//1")
	expect.Equal(t, r.run(testpod.New("a", two+" example.com/gpu=1"), "api"), "4-5/1/-1")
	expect.Equal(t, r.where("feeder"), "6-7//1")
	r.end("a")
	r.await("feeder", "4-7//1")

	expectIn(t, r.run(testpod.InClass("lokal", "b", burstable), "api"), "may use local")
	expect.Equal(t, r.run(testpod.InClass("lokal", "static", two), "file"), "0-7//1")
}

func TestTheKubeletsUpdateLeavesAMixedContainerWithoutAQuota(t *testing.T) {
	r := newRig(t)
	r.define("{name: mixed, cpus: exclusive-and-shared}")
	expect.Equal(t, r.run(testpod.InClass("mixed", "a", "cpu=1500m memory=1Gi"), "api"), "0-3/0/-1")
	for asked, want := range map[int64]int64{175_000: -1, 50_000: 50_000} {
		cpu := &api.LinuxCPU{Quota: api.Int64(asked), Period: api.UInt64(100_000)}
		request := &api.UpdateContainerRequest{LinuxResources: &api.LinuxResources{Cpu: cpu}}
		request.Pod, request.Container = r.describe("a")
		reply, err := r.nri.UpdateContainer(t.Context(), request)
		expect.NoError(t, err)
		got := asked
		for _, update := range reply.GetUpdate() {
			if quota := update.GetLinux().GetResources().GetCpu().GetQuota(); quota != nil {
				got = quota.GetValue()
			}
		}
		expect.Equal(t, got, want)
	}
}

func TestTheAgentCannotRequirePairs(t *testing.T) {
	r := newRig(t)
	r.change(func() { r.classes = "{name: paired, devicePairing: required}" })
	expect.Eventually(t, "the error", func() bool {
		return strings.Contains(fmt.Sprint(r.Node().ReloadError()), `class "paired": devicePairing`)
	})
}
