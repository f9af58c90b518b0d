package observer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// The kinds of finding.
const (
	splitNUMA       = "split-numa"
	splitCores      = "split-cores"
	farFromDevices  = "far-from-devices"
	conflict        = "conflict"
	needlessRefusal = "needless-refusal"
)

// A finding is about one pod, which is its subject.
type finding struct {
	kind, subject, problem, advice string
	// expires is for one about the past.
	expires time.Time
}

func misplacements(view *planner.View) (findings []finding) {
	s := view.Snapshot()
	for _, pod := range s.Pods() {
		add := func(kind, container, problem, advice string) {
			if problem != "" {
				problem = fmt.Sprintf("container %s %s", container, problem)
				findings = append(
					findings, finding{kind: kind, subject: pod.String(), problem: problem, advice: advice},
				)
			}
		}
		for _, a := range planner.GrantOf(s, withoutDevices(pod)).Alignments() {
			c := pod.Container(a.Container)
			if c == nil {
				continue
			}
			const align = "a stricter topologyManagerPolicy prevents that; with Berth, so can a class"
			if a.NUMA == planner.NUMAMisaligned {
				add(splitNUMA, c.Name, describeSplit(s.Allocatable().Layout, c), align)
			}
			add(farFromDevices, c.Name, describeDistance(s.Allocatable().Layout, c), align)
			const alignClaims = "a kubelet never aligns claims; Berth's agent and berth-scheduler do"
			add(farFromDevices, c.Name, describeDistanceToClaims(s.Allocatable().Layout, c), alignClaims)
			if !view.Config().CPU.Options.DistributeAcrossCores {
				const advice = "full-pcpus-only prevents that; with Berth, so can a class"
				add(splitCores, c.Name, describeHalfCores(view.Config().Machine, c.CPUs), advice)
			}
		}
	}
	return findings
}

func describeSplit(layout *topology.Layout, c *state.Container) string {
	text := fmt.Sprintf("is split across NUMA nodes %v", c.Nodes)
	if !c.CPUs.IsEmpty() {
		text += fmt.Sprintf("; its CPUs %v are on %v", c.CPUs, layout.NodesOf(c.CPUs))
	}
	if !c.Mems.IsEmpty() {
		text += fmt.Sprintf("; its memory is on %v", c.Mems)
	}
	return text
}

func withoutDevices(pod *state.Pod) *state.Pod {
	pod = pod.Clone()
	for i := range pod.Containers {
		pod.Containers[i].Devices = nil
		pod.Containers[i].Outside = nil
	}
	return pod
}

func describeDistance(layout *topology.Layout, c *state.Container) string {
	for _, grant := range c.Devices {
		for _, device := range grant.Devices {
			name := fmt.Sprint(grant.Resource, " ", device.ID)
			if text := describeIfFar(layout, c, name, layout.LocalTo(device.Nodes, device.PCI)); text != "" {
				return text
			}
		}
	}
	return ""
}

func describeDistanceToClaims(layout *topology.Layout, c *state.Container) string {
	for _, device := range c.Outside {
		name := fmt.Sprintf("%s %s, from the claim %s,", device.Driver, device.ID, device.Claim)
		if text := describeIfFar(layout, c, name, device.Nodes); text != "" && !device.Uncertain {
			return text
		}
	}
	return ""
}

// describeIfFar returns "" unless a device is known to be on none of the container's NUMA nodes.
func describeIfFar(layout *topology.Layout, c *state.Container, device string, nodes topology.Set) string {
	own := layout.NodesOf(c.CPUs)
	if own.IsEmpty() {
		own = c.Mems
	}
	if own.IsEmpty() || nodes.IsEmpty() || nodes.Intersects(own) {
		return ""
	}
	return fmt.Sprintf("is on NUMA node %v, and its %s on %v", own, device, nodes)
}

// describeHalfCores allows one part of a core if the count leaves no choice.
func describeHalfCores(machine *topology.Machine, cpus topology.Set) string {
	var halves topology.Set
	parts, threads := 0, 0
	for i := 0; i < len(machine.Cores) && cpus.Len() > 1; i++ {
		core := topology.SetOf(machine.Cores[i])
		if core.Intersects(cpus) && !core.Within(cpus) {
			halves = halves.Union(core.Intersect(cpus))
			threads = core.Len()
			parts++
		}
	}
	if parts == 0 || parts == 1 && cpus.Len()%threads != 0 {
		return ""
	}
	return fmt.Sprintf("has CPUs %v on cores that it shares with others", halves)
}

// logFindings logs each once.
func logFindings(logger klog.Logger, last, next *round) {
	known := sets.New[finding]()
	if last != nil {
		known.Insert(last.findings...)
	}
	if next.unread != nil && (last == nil || last.unread == nil) {
		logger.Error(next.unread, "Inferring the kubelet's policies from its podresources socket")
	}
	for _, f := range next.findings {
		if !known.Has(f) {
			logger.Info("Finding", "kind", f.kind, "pod", f.subject, "problem", f.problem)
		}
	}
}

// CompleteReport is for berth doctor. What the kubelet does by its own rules is no fault.
func (o *Observer) CompleteReport(_ context.Context, report *berthv1.Report) {
	latest := o.latest.Load()
	report.Host = "observer"
	report.Containers = slices.Clone(latest.containers)
	if err := o.Healthy(); err != nil {
		report.Containers = nil
		report.Findings = append(report.Findings, &berthv1.Finding{
			Kind:    "kubelet",
			Fault:   true,
			Problem: "the view is out of date: " + err.Error(),
			Advice:  "see whether the kubelet runs, and whether the observer may read its socket and its configuration",
		})
	}
	if err := latest.policyError(); err != nil {
		report.Findings = append(report.Findings, &berthv1.Finding{
			Kind:    "kubelet-config",
			Problem: "refusals are not judged, and berth-scheduler gets no view of the node, because " + err.Error(),
			Advice:  "name the kubelet's serving certificate in the chart's paths.kubeletCertificate, or its configuration file in paths.kubeletConfig",
		})
	}
	for _, f := range latest.findings {
		described := &berthv1.Finding{Kind: f.kind, Subject: f.subject, Problem: f.problem, Advice: f.advice}
		report.Findings = append(report.Findings, described)
	}
}
