// Package doctor compares what a node has decided with what the kernel does, and checks its set-up. It only reads.
package doctor

import (
	"cmp"
	"fmt"
	"io/fs"
	"strings"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/planner"
)

// Diagnosis is the output of berth doctor, under its JSON names.
type Diagnosis struct {
	Host       string    `json:"host"`
	Runtime    string    `json:"runtime,omitempty"`
	Containers int       `json:"containers"`
	Findings   []Finding `json:"findings"`
	Pinned     []Pinned  `json:"pinned,omitempty"`
	// Agent is set on a node that the observer runs on.
	Agent *AgentCheck `json:"agent,omitempty"`
}

// Finding has the severity "fault" or "warning".
type Finding struct {
	Severity string `json:"severity"`
	Kind     string `json:"kind"`
	Subject  string `json:"subject,omitempty"`
	Problem  string `json:"problem"`
	Advice   string `json:"advice"`
}

// IsFault reports whether the finding breaks a promise.
func (f Finding) IsFault() bool { return f.Severity == "fault" }

func findingOf(f *berthv1.Finding) Finding {
	severity := "warning"
	if f.GetFault() {
		severity = "fault"
	}
	return Finding{severity, f.GetKind(), f.GetSubject(), f.GetProblem(), f.GetAdvice()}
}

// Text is empty if there is no finding, no pinned container, and no check for the agent.
func (d Diagnosis) Text() string {
	var text strings.Builder
	for _, f := range d.Findings {
		problem := fmt.Sprintf("%s: %s: %s", f.Severity, cmp.Or(f.Subject, "the node"), f.Problem)
		fmt.Fprintf(&text, "%s\n    %s\n", render.Printable(problem), render.Printable(f.Advice))
	}
	text.WriteString(textOfPinned(d.Pinned))
	if d.Agent != nil {
		text.WriteString(d.Agent.text())
	}
	return text.String()
}

// The hosts, as their reports name them.
const (
	agentHost    = "berth-agent"
	observerHost = "observer"
)

// Node is all that is examined.
type Node struct {
	View   *planner.View
	Report *berthv1.Report
	// Root holds sys.
	Root fs.FS
	// KubeletPins is set if the kubelet's own socket shows a static policy.
	KubeletPins bool
}

// An examination collects findings.
type examination struct {
	Node

	findings []Finding
	pinned   []Pinned
	// kernel is nil until a pinned container needs it.
	kernel *kernelFacts
}

// Examine includes the host's own findings.
func Examine(node Node) Diagnosis {
	e := &examination{Node: node, findings: []Finding{}}
	for _, f := range node.Report.GetFindings() {
		e.add(f)
	}
	e.checkSetUp()
	compared := e.checkContainers()
	return Diagnosis{
		Host:       node.Report.GetHost(),
		Runtime:    node.Report.GetRuntime(),
		Containers: compared,
		Findings:   e.findings,
		Pinned:     e.pinned,
		Agent:      agentCheckOf(node.Report.GetAgentCheck()),
	}
}

// Unreachable is the diagnosis of a node whose host does not answer. A kubelet that pins can be the cause.
func Unreachable(cause error, kubeletPinsBesideAgent bool) Diagnosis {
	var e examination
	e.fault("socket", "", cause.Error(), "start berth-agent or berth-kubelet. If it keeps ending, its log says why")
	if kubeletPinsBesideAgent {
		e.reportKubeletPins()
	}
	return Diagnosis{Findings: e.findings}
}

func (e *examination) add(f *berthv1.Finding) {
	e.findings = append(e.findings, findingOf(f))
}

func (e *examination) fault(kind, subject, problem, advice string) {
	e.findings = append(e.findings, Finding{"fault", kind, subject, problem, advice})
}

// warning is about the node as a whole.
func (e *examination) warning(kind, problem, advice string) {
	e.findings = append(e.findings, Finding{"warning", kind, "", problem, advice})
}
