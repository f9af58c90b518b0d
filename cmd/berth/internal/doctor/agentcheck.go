package doctor

import (
	"fmt"
	"slices"
	"strings"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/cli/render"
)

// AgentCheck says whether the agent could take the observer's place. Its faults are obstacles to that, and no faults
// of the node. Its warnings are what could not be checked.
type AgentCheck struct {
	// CanRun is "yes", "no" or "unknown".
	CanRun   string    `json:"canRun"`
	Findings []Finding `json:"findings"`
}

var verdicts = map[string]string{
	"yes":     "The agent can run on this node.",
	"no":      "The agent cannot run on this node yet:",
	"unknown": "It is unknown whether the agent can run on this node:",
}

func agentCheckOf(reported *berthv1.AgentCheck) *AgentCheck {
	if reported == nil {
		return nil
	}
	check := &AgentCheck{CanRun: "yes", Findings: []Finding{}}
	for _, f := range reported.GetFindings() {
		check.Findings = append(check.Findings, findingOf(f))
		check.CanRun = "unknown"
	}
	if slices.ContainsFunc(check.Findings, Finding.IsFault) {
		check.CanRun = "no"
	}
	return check
}

func (c *AgentCheck) text() string {
	var text strings.Builder
	fmt.Fprintln(&text, verdicts[c.CanRun])
	for _, f := range c.Findings {
		fmt.Fprintf(&text, "  %s\n    %s\n", render.Printable(f.Problem), render.Printable(f.Advice))
	}
	return text.String()
}
