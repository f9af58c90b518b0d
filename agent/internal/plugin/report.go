package plugin

import (
	"context"

	berthv1 "github.com/berth/berth/api/v1"
)

// CompleteReport is for berth doctor.
func (p *Plugin) CompleteReport(_ context.Context, report *berthv1.Report) {
	report.Host = "berth-agent"
	report.LiftsContainerQuotas = true
	runtime := p.connection.Load()
	finding := &berthv1.Finding{Kind: "runtime", Fault: true}
	switch {
	case runtime == nil:
		finding.Problem = "the agent has no connection to the container runtime, so new containers run on all CPUs"
		finding.Advice = "turn NRI on in the runtime, which needs containerd 1.7 or CRI-O 1.26, and check --nri-socket"
	case !runtime.takesUnasked && !p.hasCRI.Load():
		finding.Problem = runtime.name + " can hang on an update through NRI, and is not reached through CRI. " +
			"So containers move only when another is created or stops"
		finding.Advice = "give the agent the runtime's socket as --runtime-socket, or use containerd 2.4"
	}
	if runtime != nil {
		report.Runtime = runtime.name
	}
	if finding.GetProblem() != "" {
		report.Findings = append(report.Findings, finding)
	}
}
