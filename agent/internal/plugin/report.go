package plugin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/ledger"
)

// findings collects those of one report.
type findings []*berthv1.Finding

func (f *findings) fault(kind, subject, problem, advice string) {
	*f = append(*f, &berthv1.Finding{Kind: kind, Fault: true, Subject: subject, Problem: problem, Advice: advice})
}

func (f *findings) warning(kind, subject, problem, advice string) {
	*f = append(*f, &berthv1.Finding{Kind: kind, Subject: subject, Problem: problem, Advice: advice})
}

// CompleteReport is for berth doctor.
func (p *Plugin) CompleteReport(_ context.Context, report *berthv1.Report) {
	report.Host = "berth-agent"
	report.LiftsContainerQuotas = true
	report.LiftsPodQuotas = true
	found := findings(report.GetFindings())
	if runtime := p.connection.Load(); runtime == nil {
		p.reportNoConnection(&found)
	} else {
		report.Runtime = runtime.String()
		p.reportRuntime(&found, runtime)
	}
	p.reportKubelet(&found)
	for _, pod := range p.node.Snapshot().Pods() {
		p.reportPod(&found, pod)
	}
	p.reportRefusals(&found)
	found = append(found, p.isolation.Status().Findings()...)
	report.Findings = found
}

// noteCreation remembers a refusal until the pod has a container, or is deleted.
func (p *Plugin) noteCreation(uid types.UID, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if isRefusal(err) {
		p.refusals[uid] = err
	} else if err == nil {
		delete(p.refusals, uid)
	}
}

func (p *Plugin) reportRefusals(found *findings) {
	p.mu.Lock()
	refusals := maps.Clone(p.refusals)
	p.mu.Unlock()
	for _, uid := range slices.Sorted(maps.Keys(refusals)) {
		if manifest := p.config.Specs.Get(uid); manifest != nil {
			const advice = "see berth explain for what would let it in. The kubelet keeps trying"
			found.warning("refused", klog.KObj(manifest).String(), "it cannot start: "+refusals[uid].Error(), advice)
		}
	}
}

func (p *Plugin) reportNoConnection(found *findings) {
	advice := "turn NRI on in the runtime, which needs containerd 1.7 or CRI-O 1.26, and check the chart's paths.nriSocket, or --nri-socket"
	if p.awaitedPod.Load() != nil {
		advice = "wait, or delete that pod again with a shorter grace period"
	}
	found.fault("runtime", "", fmt.Sprintf("new containers run on all CPUs, because the agent is %v", p.Healthy()), advice)
}

func (p *Plugin) reportRuntime(found *findings, runtime *connection) {
	const socketAdvice = "name that runtime's socket in the chart's paths.runtimeSocket, or in --runtime-socket"
	if !runtime.takesUnasked && !p.hasCRI() {
		problem := runtime.String() + " can hang on an update through NRI, and is not reached through CRI. " +
			"So containers move only when another is created or stops"
		if err := p.criError(); err != nil {
			problem += ": " + err.Error()
		}
		found.fault("runtime", "", problem, socketAdvice)
	}
	if err := p.criError(); runtime.takesUnasked && err != nil {
		found.fault("runtime", "", "containers would stay pinned if the node left its pool: "+err.Error(), socketAdvice)
	}
	if runtime.lacksValidator {
		problem := runtime.String() + " ignores default_validator, so it cannot be made to wait for the agent. " +
			"Containers that start before the agent, as after a reboot, begin on all CPUs"
		found.warning("required-plugin", "", problem, "use containerd 2.2 or later, and have it require the plugin "+Name)
	}
}

func (p *Plugin) reportKubelet(found *findings) {
	own, kubelet := p.node.Config().Alignment, p.kubeletAlignment()
	if kubelet.Policy != "" && asksMore(own, kubelet) {
		problem := fmt.Sprintf("the agent has %s, and the kubelet chooses devices under %s. "+
			"A pod whose devices lie on several NUMA nodes is refused for ever", describe(own), describe(kubelet))
		found.fault("kubelet-policies", "", problem, "give the kubelet the agent's topology policy and scope, or the agent best-effort")
	}
	settings, err := p.config.KubeletSettings()
	if err == nil || p.config.HasOwnPolicies && !isStrict(own.Policy) {
		return
	}
	consequence := "the agent goes by the settings that it last read"
	switch {
	case p.config.HasOwnPolicies:
		consequence = "the agent cannot check that the kubelet aligns devices"
	case settings.TopologyPolicy == "":
		consequence = "the agent guesses the topology policy and the reserved CPUs, unless its pool sets them"
	}
	const advice = "name the kubelet's serving certificate in the chart's paths.kubeletCertificate, and keep /configz on"
	found.warning("kubelet-config", "", consequence+": "+err.Error(), advice)
}

func (p *Plugin) reportPod(found *findings, pod *ledger.Pod) {
	containers := p.containersOf(pod.UID)
	if len(containers) == 0 {
		return
	}
	switch cause := p.currentShortfalls()[pod.UID]; {
	case cause == "":
	case pod.IsTrackedOnly():
		found.warning("unpinned", pod.String(), "it runs in the shared pool: "+cause, "make room, or recreate it on another node")
	default:
		found.warning("resize", pod.String(), "it keeps its old size: "+cause, "make room, or take the resize back")
	}
	if write, _ := p.quotas.lastWrite(pod.UID); write.err != nil {
		const advice = "mount the node's /sys/fs/cgroup for writing, and its /run/systemd, as the chart does. Under SELinux, see its seLinuxType"
		found.fault("quota", pod.String(), "the agent cannot set its CFS quota: "+write.err.Error(), advice)
	}
	for _, c := range containers {
		own := pod.Container(c.Name)
		startedUnpinned := c.found != nil && c.found.GetCpus() == ""
		if startedUnpinned && own != nil && !own.CPUs.IsEmpty() && hasHugePages(own) {
			const problem = "it started before the agent could pin it, so its huge pages may be on another NUMA node"
			found.warning("pinned-late", pod.String()+"/"+c.Name, problem, "restart the container")
		}
	}
}

func hasHugePages(c *ledger.Container) bool {
	return slices.ContainsFunc(c.Demand.Memory, func(a ledger.Amount) bool { return a.Resource != v1.ResourceMemory })
}
