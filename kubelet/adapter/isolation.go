package adapter

import (
	"context"
	"path"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/berth/berth"
	"github.com/berth/berth/isolation"
)

// runDir is not the agent's, which may still be giving its settings back when this kubelet starts.
const runDir = "/run/berth-kubelet"

// newIsolation changes nothing unless a class asks. The kubelet's last hook comes before containerd has made a
// container's cgroup, so Berth makes that, and the runtime takes it over.
func (m *core) newIsolation() *isolation.Reconciler {
	return isolation.New(isolation.Config{RunDir: runDir, CgroupOf: m.cgroupOf, CreatesCgroups: true})
}

func (m *core) runIsolation(ctx context.Context) {
	askRuntime := func(ctx context.Context) (bool, error) {
		version, err := m.kubelet.Load().runtime.Version(ctx, "")
		m.runtimeName = version.GetRuntimeName()
		return err == nil, nil
	}
	if wait.PollUntilContextCancel(ctx, time.Second, true, askRuntime) == nil {
		m.isolation.Run(ctx, m.node)
	}
}

// cgroupOf knows the names that containerd and CRI-O give. Only a Guaranteed pod has exclusive CPUs.
func (m *core) cgroupOf(c berth.RunningContainer) string {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: c.Pod}, Status: v1.PodStatus{QOSClass: v1.PodQOSGuaranteed}}
	_, parent := m.cgroupManager.NewPodContainerManager().GetPodContainerName(pod)
	isSlice := path.Ext(parent) == ".slice"
	switch {
	case !m.options.NodeConfig.CgroupsPerQOS:
		return ""
	case m.runtimeName == "containerd" && isSlice:
		return path.Join(parent, "cri-containerd-"+c.ID+".scope")
	case m.runtimeName == "containerd":
		return path.Join(parent, c.ID)
	case m.runtimeName == "cri-o" && isSlice:
		return path.Join(parent, "crio-"+c.ID+".scope")
	case m.runtimeName == "cri-o":
		return path.Join(parent, "crio-"+c.ID)
	default:
		return ""
	}
}
