package adapter

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/notices"
)

const runtimeVersionTimeout = 2 * time.Second

// completeReport is for berth doctor.
func (m *core) completeReport(ctx context.Context, report *berthv1.Report) {
	config := m.options.NodeConfig
	report.Host = "berth-kubelet"
	report.LiftsContainerQuotas = liftsQuotas()
	report.LiftsPodQuotas = liftsQuotas() && config.CgroupsPerQOS
	report.Findings = append(report.Findings, m.isolation.Status().Findings()...)

	ctx, cancel := context.WithTimeout(ctx, runtimeVersionTimeout)
	defer cancel()
	version, err := m.kubelet.Load().runtime.Version(ctx, "")
	if err != nil {
		report.Findings = append(report.Findings, &berthv1.Finding{
			Kind:    "runtime",
			Fault:   true,
			Problem: "the container runtime does not answer, so no container can be moved: " + err.Error(),
			Advice:  "look at the runtime's log",
		})
		return
	}
	report.Runtime = version.GetRuntimeName() + " " + version.GetRuntimeVersion()
}

// recordEvents leaves refusals to the kubelet, whose Event has Berth's explanation.
func (m *core) recordEvents(ctx context.Context) {
	notices.Reporter{
		Node: string(m.options.NodeConfig.NodeName),
		Findings: func(context.Context) []*berthv1.Finding {
			return append(notices.OfNode(m.node), m.isolation.Status().Findings()...)
		},
		UIDOf: m.uidOf,
		Send: func(_ context.Context, notice notices.Notice) error {
			m.options.Recorder.Event(&notice.Object, v1.EventTypeWarning, notice.Reason, notice.Message)
			return nil
		},
	}.Run(ctx)
}

func (m *core) uidOf(name types.NamespacedName) types.UID {
	for _, pod := range m.kubelet.Load().activePods() {
		if pod.Namespace == name.Namespace && pod.Name == name.Name {
			return pod.UID
		}
	}
	return ""
}
