package render

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/ledger"
)

// Plan is where some pods would go. The JSON names are the output of berth plan.
type Plan struct {
	Pods   []Placement `json:"pods"`
	Shared string      `json:"shared,omitempty"`
	// NotJudged names the objects, and the parts of pods, that the plan leaves out.
	NotJudged []string `json:"notJudged,omitempty"`

	state *berthv1.State
}

// SetState takes the node as the plan leaves it.
func (p *Plan) SetState(state *berthv1.State) {
	p.state = state
	p.Shared = state.GetCapacity().GetSharedCpus()
}

// NotJudged returns a line for each part of a workload that a plan leaves out.
func NotJudged(workload string, parts []string) (lines []string) {
	for _, part := range parts {
		lines = append(lines, workload+": "+part)
	}
	return lines
}

// Placement is one pod's places, or its refusal. A finished pod has neither.
type Placement struct {
	Namespace  string  `json:"namespace"`
	Name       string  `json:"name"`
	Class      string  `json:"class,omitempty"`
	OK         bool    `json:"ok"`
	Reason     string  `json:"reason,omitempty"`
	Message    string  `json:"message,omitempty"`
	PodLevel   *Place  `json:"podLevel,omitempty"`
	Containers []Place `json:"containers,omitempty"`
	// NotJudged is what the pod needs beside those places. Such a pod has no alignment.
	NotJudged []string `json:"notJudged,omitempty"`
}

// Refuse records a refusal.
func (p *Placement) Refuse(refusal *ledger.Refusal) {
	p.OK = false
	p.Class = refusal.Class
	p.Reason = string(refusal.Reason)
	p.Message = refusal.Error()
}

// Grant records what a pod holds. Its alignment is judged by the snapshot, unless that is nil.
func (p *Placement) Grant(s *ledger.Snapshot, pod *ledger.Pod, notJudged []string) {
	p.Class = pod.ClassName()
	p.NotJudged = notJudged
	if notJudged != nil {
		s = nil
	}
	for _, place := range PlacesOf(s, pod) {
		if place.Name != "" {
			p.Containers = append(p.Containers, place)
		} else if place.CPUs != "" || place.Mems != "" {
			p.PodLevel = &place
		}
	}
}

// Refused counts the pods that do not fit.
func (p Plan) Refused() (count int) {
	for _, pod := range p.Pods {
		if !pod.OK {
			count++
		}
	}
	return count
}

// Text has a row for each container, the picture, and then the refusals. The width is as for FoldedTable.
func (p Plan) Text(picture *Picture, width int) string {
	rows := [][]string{{"NAMESPACE", "POD", "CLASS", "CONTAINER", "CPUS", "MEMS", "DEVICES", "ALIGNMENT"}}
	for _, pod := range p.Pods {
		add := func(name string, place Place) {
			row := place.row(pod.Namespace, pod.Name, pod.Class, name)
			alignment := place.Alignment.String()
			if pod.NotJudged != nil {
				alignment = "(not judged)"
			}
			rows = append(rows, append(row, alignment))
		}
		switch {
		case !pod.OK:
			add("(refused)", Place{})
		case pod.Containers == nil:
			add("(finished)", Place{})
		case pod.PodLevel != nil:
			add("(pod)", *pod.PodLevel)
		}
		for _, c := range pod.Containers {
			add(c.Name, c)
		}
	}
	rows = withoutUnused("CLASS", rows)
	table := FoldedTable(width, slices.Index(rows[0], "DEVICES"), rows)
	return table + "\n" + picture.Draw(p.state) + p.refusals() + List("Not judged:", p.NotJudged)
}

// refusals has only the first of several in a row that differ in nothing but the pod's name, as those of replicas do.
func (p Plan) refusals() string {
	causeOf := func(pod Placement) string { return strings.Replace(pod.Message, pod.Namespace+"/"+pod.Name, "", 1) }
	var text strings.Builder
	for rest := p.Pods; len(rest) > 0; {
		alike := 1
		for alike < len(rest) && causeOf(rest[alike]) == causeOf(rest[0]) {
			alike++
		}
		if !rest[0].OK {
			fmt.Fprintf(&text, "\n%s\n", Printable(rest[0].Message))
		}
		if last := rest[alike-1]; !last.OK && alike > 1 {
			fmt.Fprintf(&text, "The same holds for %d more, up to %s.\n", alike-1, Printable(last.Namespace+"/"+last.Name))
		}
		rest = rest[alike:]
	}
	return text.String()
}

// Counts say how many copies of some pods fit. The JSON names are the output of berth plan --count.
type Counts struct {
	Pods []Count `json:"pods"`
	// NotJudged is as in a Plan.
	NotJudged []string `json:"notJudged,omitempty"`
}

// Count is for one pod by itself.
type Count struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Count is nil for a pod that requests nothing, on a node whose limit on pods is not known.
	Count *int `json:"count"`
	// Next is the refusal of one more.
	Next string `json:"next,omitempty"`
	// NotJudged is what the pod needs beside what is counted. With it, Count is only an upper bound.
	NotJudged []string `json:"notJudged,omitempty"`
}

// Text has a row for each pod, and then the refusals.
func (c Counts) Text() string {
	rows := [][]string{{"NAMESPACE", "POD", "COPIES THAT FIT"}}
	var refusals strings.Builder
	for _, pod := range c.Pods {
		count := "any number: it requests nothing"
		if pod.Count != nil {
			count = strconv.Itoa(*pod.Count)
		}
		if pod.NotJudged != nil {
			count = "not judged; at most " + count
		}
		rows = append(rows, []string{pod.Namespace, pod.Name, count})
		if pod.Next != "" {
			fmt.Fprintf(&refusals, "\nOne more is refused: %s\n", Printable(pod.Next))
		}
	}
	return Table("", rows) + refusals.String() + List("Not judged:", c.NotJudged)
}
