package render

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/berth/berth/history"
	"github.com/berth/berth/internal/ledger"
)

// Explanation is the account of one pod. The JSON names are the output of berth explain.
type Explanation struct {
	// Event is its grant or its refusal, or that it was held when the history began.
	Event

	// Hint says whether the pod's hint was followed. If it is set, the first line of Why has it in words.
	Hint ledger.HintOutcome `json:"hint,omitempty"`
	// Places are the latest that it had, or for a refused pod, those that Berth would have given it.
	Places   []Place  `json:"places,omitempty"`
	Policy   string   `json:"policy,omitempty"`
	Why      []string `json:"why,omitempty"`
	InTheWay []Event  `json:"inTheWay,omitempty"`
	Remedies []string `json:"remedies,omitempty"`
	Later    []Event  `json:"later,omitempty"`
}

// Text leaves out the parts that have nothing to say.
func (e Explanation) Text() string {
	var text strings.Builder
	fmt.Fprintln(&text, Printable(e.headline()))
	if e.Message != "" {
		fmt.Fprintf(&text, "\n%s\n", Printable(e.Message))
	}
	if e.Kind == history.Refusal && e.Places != nil {
		fmt.Fprintln(&text, "\nThere was room on the node as the history has it. Berth's planner places it so:")
	}
	if e.Places != nil {
		rows := [][]string{nil, {"CONTAINER", "CPUS", "MEMS", "DEVICES", "ALIGNMENT"}}
		for _, p := range e.Places {
			rows = append(rows, append(p.row(cmp.Or(p.Name, "(pod)")), p.Alignment.String()))
		}
		text.WriteString(Table("", rows))
	}
	text.WriteString(List("Why:", e.Why))
	var holders []string
	for _, holder := range e.InTheWay {
		held := holder.Holds
		holders = append(holders, holder.pod+": "+Holdings(held.CPUs, held.Mems, held.Devices))
	}
	text.WriteString(List("In its way:", holders))
	text.WriteString(List("Any one of these would have let it in:", e.Remedies))
	if e.Later != nil {
		text.WriteString("\nSince then:\n" + Events(e.Later))
	}
	return text.String()
}

func (e Explanation) headline() string {
	what := "was admitted at " + Time(e.Time)
	switch e.Kind {
	case history.Refusal:
		what = "was refused at " + Time(e.Time)
	case Held:
		what = "is on the node, and no history has its admission. This judges it beside the other pods that are there"
	default:
	}
	if e.Policy != "" {
		what += ", under " + e.Policy
	}
	return fmt.Sprintf("Pod %s %s.", e.pod, what)
}
