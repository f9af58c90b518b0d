package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/clusterplan"
	"github.com/berth/berth/scheduler/internal/diagnosis"
	"github.com/berth/berth/topology"
)

// A planReport is the output of kubectl berth plan.
type planReport struct {
	*clusterplan.Result

	Variants []variantReport `json:"variants,omitempty"`

	// machine is the view of each node, if --machine has described them.
	machine *planner.View
}

type variantReport struct {
	With string `json:"with"`
	*clusterplan.Result
}

func (r *planReport) text(p *page, o *planOptions) string {
	if o.listsPods {
		rows := podRows(r.Placements)
		p.WriteString(render.FoldedTable(p.width, slices.Index(rows[0], "PLACE"), rows))
	}
	rows := [][]string{{"NAMESPACE", "WORKLOAD", "PLACED", "ALIGNED", "MISALIGNED", "NODES"}}
	for _, w := range r.Workloads {
		rows = append(rows, append([]string{w.Namespace, w.Name}, tallyCells(w.Tally)...))
	}
	if len(r.Workloads) > 1 {
		rows = append(rows, append([]string{"(all)", ""}, tallyCells(r.Tally)...))
	}
	p.table(rows)
	for _, w := range r.Workloads {
		if w.Causes != nil {
			p.paragraph(fmt.Sprintf("%s of %s/%s found no node:", counted(w.Pods-w.Placed, "pod"), w.Namespace, w.Name))
			describeCauses(p, w.Causes)
		}
	}
	if o.files.Machine != "" && slices.ContainsFunc(r.Workloads, lacksLabel) {
		p.paragraph("--node-labels gives the new nodes their labels.")
	}
	p.list("Not judged:", r.NotJudged)
	if r.machine != nil {
		p.paragraph(describeMachine(r.machine))
	}
	p.paragraph(r.answer(o))
	if r.PackedNodes < r.NewNodes {
		p.paragraph(fmt.Sprintf("Packed tightly, the pods would fit on %d. But the scheduler spreads pods over empty nodes, "+
			"and leaves gaps. Creating the largest pods first often helps.", r.PackedNodes))
	}
	if r.DependsOnLuck {
		p.paragraph("That is with the pods in the order of the manifests, and with little to spare. " +
			"In another order, or with other choices among equal nodes, some stay Pending.")
	}
	if r.Variants != nil {
		p.table(r.variantRows())
	}
	return p.String()
}

// describeMachine lets the reader check that the files say what was meant.
func describeMachine(view *planner.View) string {
	config := view.Config()
	var memory int64
	for _, node := range config.Machine.Nodes {
		memory += node.Memory
	}
	parts := []string{counted(len(config.Machine.Nodes), "NUMA node"), counted(config.Machine.CPUs.Size(), "CPU"), render.Size(memory)}
	for _, pool := range view.Snapshot().Usage().Devices {
		parts = append(parts, fmt.Sprint(pool.Healthy.Len(), " ", pool.Resource))
	}
	return fmt.Sprintf("Each node has %s. Its policies are: CPU %s, memory %s, topology %s.", strings.Join(parts, ", "),
		cmp.Or(config.CPU.Policy, cpumanager.PolicyNone),
		cmp.Or(config.Memory.Policy, memorymanager.PolicyNone),
		cmp.Or(config.Alignment.Policy, topology.PolicyNone))
}

// lacksLabel goes by the words of the plugins NodeAffinity and PodTopologySpread.
func lacksLabel(w clusterplan.Workload) bool {
	return slices.ContainsFunc(w.Causes, func(c diagnosis.Cause) bool {
		return strings.Contains(c.Reason, "node affinity") || strings.Contains(c.Reason, "missing required label")
	})
}

func (r *planReport) answer(o *planOptions) string {
	subject := "All pods fit"
	if r.Placed < r.Pods {
		subject = fmt.Sprintf("%d of %d pods fit", r.Placed, r.Pods)
	}
	if r.NotJudged != nil {
		subject += ", as far as they are judged,"
	}
	switch {
	case r.Pods == 0:
		return "No pods are placed."
	case o.files.Machine != "" && r.Placed < r.Pods:
		return fmt.Sprintf("%s on %s. More such nodes would not help the others.", subject, counted(r.NewNodes, "node"))
	case o.files.Machine != "":
		return fmt.Sprintf("%s on %s.", subject, counted(r.NewNodes, "node"))
	case r.NewNodes > 0:
		return fmt.Sprintf("%s with %s like %s.", subject, counted(r.NewNodes, "more node"), o.like)
	case r.Placed < r.Pods && o.like == "":
		return subject + " in the cluster. With --like NODE, the plan says how many more nodes are needed."
	default:
		return subject + " in the cluster as it is."
	}
}

func tallyCells(t clusterplan.Tally) []string {
	return []string{fmt.Sprintf("%d/%d", t.Placed, t.Pods), strconv.Itoa(t.Aligned), strconv.Itoa(t.Misaligned), strconv.Itoa(t.Nodes)}
}

func (r *planReport) variantRows() [][]string {
	rows := [][]string{{"PLAN", "PLACED", "ALIGNED", "MISALIGNED", "NODES", "NEW"}}
	for _, v := range append([]variantReport{{"as above", r.Result}}, r.Variants...) {
		row := append([]string{v.With}, tallyCells(v.Tally)...)
		rows = append(rows, append(row, strconv.Itoa(v.NewNodes)))
	}
	return rows
}

func podRows(pods []clusterplan.Pod) [][]string {
	rows := [][]string{{"POD", "NODE", "CONTAINER", "PLACE"}}
	for _, pod := range pods {
		places := pod.Containers
		if pod.PodLevel != nil {
			places = append([]render.Place{*pod.PodLevel}, places...)
		}
		if places == nil {
			rows = append(rows, []string{pod.Name, pod.Node, "", ""})
		}
		for _, place := range places {
			holdings := render.Holdings(place.CPUs, place.Mems, place.Devices)
			rows = append(rows, []string{pod.Name, pod.Node, cmp.Or(place.Name, "(pod)"), holdings})
		}
	}
	return rows
}
