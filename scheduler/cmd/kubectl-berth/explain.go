package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/diagnosis"
	"github.com/berth/berth/scheduler/internal/snapshot"
)

// An explanation has one of Pending and Bound, or neither for a pod that has ended without a node.
type explanation struct {
	Namespace string             `json:"namespace"`
	Name      string             `json:"name"`
	Phase     v1.PodPhase        `json:"phase"`
	Pending   *diagnosis.Pending `json:"pending,omitempty"`
	Bound     *diagnosis.Bound   `json:"bound,omitempty"`
}

func explainCommand(kube kubeFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain POD",
		Short: "Say why a pod is Pending, or where it runs and how well it is aligned",
		Args:  cobra.ExactArgs(1),
	}
	output := command.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		namespace, err := kube.namespace()
		if err != nil {
			return err
		}
		name := args[0]
		if prefix, rest, hasPrefix := strings.Cut(name, "/"); hasPrefix {
			name = rest
			if prefix != "pod" && prefix != "pods" {
				namespace = prefix
			}
		}
		client, err := kube.client()
		if err != nil {
			return err
		}
		pod, err := client.Pod(cmd.Context(), namespace, name)
		if err != nil {
			return err
		}
		e, err := explain(cmd, client, pod)
		if err != nil {
			return err
		}
		return command.Show(output, e, func() string { return e.text(&page{width: output.Width()}) })
	}
	return cmd
}

func explain(cmd *cobra.Command, client *snapshot.Client, pod *v1.Pod) (*explanation, error) {
	e := &explanation{Namespace: pod.Namespace, Name: pod.Name, Phase: pod.Status.Phase}
	if pod.Spec.NodeName != "" {
		cluster, err := read(cmd, client, snapshot.Query{Node: pod.Spec.NodeName})
		if err == nil {
			e.Bound = diagnosis.OfBound(cluster, pod)
		}
		return e, err
	}
	if podspec.IsFinished(pod) {
		return e, nil
	}
	cluster, err := readForScheduling(cmd, client, snapshot.Query{Storage: hasVolumeClaims(pod)})
	if err == nil {
		e.Pending, err = diagnosis.OfPending(cmd.Context(), cluster, pod)
	}
	return e, err
}

func hasVolumeClaims(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil })
}

func (e *explanation) text(p *page) string {
	subject := fmt.Sprintf("Pod %s/%s is %s", e.Namespace, e.Name, e.Phase)
	switch {
	case e.Pending != nil:
		describePending(p, subject, e.Pending)
	case e.Bound != nil:
		describeBound(p, subject, e.Bound)
	default:
		p.paragraph(subject + ", and has had no node.")
	}
	return p.String()
}

func describePending(p *page, subject string, pending *diagnosis.Pending) {
	if pending.Fitting != nil {
		p.paragraph(fmt.Sprintf("%s, but there is room for it now on %s.", subject, some(pending.Fitting)))
		p.paragraph(whyStillPending(pending))
		return
	}
	p.paragraph(subject + ", and no node can take it.")
	if pending.Nominated != "" {
		p.paragraph(fmt.Sprintf("The scheduler is evicting pods from %s to make room.", pending.Nominated))
	}
	p.paragraph("Why:")
	describeCauses(p, pending.Causes)
	rank := "The nearest node"
	for _, near := range pending.Nearest {
		p.paragraph(fmt.Sprintf("%s is %s:", rank, near.Node))
		rank = "The next"
		for _, obstacle := range near.Obstacles {
			p.item(1, obstacle.Reason)
			if len(obstacle.Remedies) == 1 {
				p.line(2, "This would remove that obstacle:")
			} else if len(obstacle.Remedies) > 1 {
				p.line(2, "Any one of these would remove that obstacle:")
			}
			for _, remedy := range obstacle.Remedies {
				p.item(2, remedy)
			}
		}
	}
}

func whyStillPending(pending *diagnosis.Pending) string {
	if pending.Message == "" {
		return fmt.Sprintf("Its scheduler, %s, has said nothing about it. If that lasts, check that the scheduler runs.", pending.Scheduler)
	}
	return fmt.Sprintf("Its scheduler, %s, may not have tried again, or may have rules of its own. It last said: %s",
		pending.Scheduler, pending.Message)
}

func describeCauses(p *page, causes []diagnosis.Cause) {
	for _, cause := range causes {
		if cause.Nodes == nil {
			p.item(1, cause.Reason)
		} else {
			p.item(1, some(cause.Nodes)+": "+cause.Reason)
		}
	}
}

func describeBound(p *page, subject string, b *diagnosis.Bound) {
	verdict := "It has no CPUs, memory or devices of its own."
	switch {
	case b.NotJudged != "":
		verdict = fmt.Sprintf("Its alignment is not judged: %s.", b.NotJudged)
	case b.Holdings != nil:
		verdict = fmt.Sprintf("It is %s.", cmp.Or(b.Alignment.NUMA, "on no NUMA node"))
	}
	switch planner.PCIeAlignment(b.Alignment.PCIe) {
	case planner.SameRootPort:
		verdict += " Its devices share a PCIe root port."
	case planner.SameRootComplex:
		verdict += " Its devices share a PCIe root complex."
	case planner.PCIeApart:
		verdict += " Its devices are in different PCIe roots."
	}
	p.paragraph(fmt.Sprintf("%s, on node %s. %s", subject, b.Node, verdict))
	if b.Holdings != nil {
		rows := [][]string{{"RESOURCE", "NUMA NODES", "HAS"}}
		for _, h := range b.Holdings {
			rows = append(rows, []string{h.Resource, h.NUMANodes, h.Has})
		}
		p.table(rows)
	}
	p.list("Its status says:", b.Troubles)
	p.paragraph(`On the node, "berth explain" has each container's place, and the reasons.`)
}
