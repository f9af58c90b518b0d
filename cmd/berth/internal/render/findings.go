package render

import (
	"cmp"
	"fmt"
	"io"

	berthv1 "github.com/berth/berth/api/v1"
)

// Diagnosis is the output of berth doctor, under its JSON names.
type Diagnosis struct {
	Host       string    `json:"host"`
	Runtime    string    `json:"runtime,omitempty"`
	Containers int       `json:"containers"`
	Findings   []Finding `json:"findings"`
}

// Finding has the severity "fault" or "warning".
type Finding struct {
	Severity string `json:"severity"`
	Kind     string `json:"kind"`
	Subject  string `json:"subject,omitempty"`
	Problem  string `json:"problem"`
	Advice   string `json:"advice"`
}

// Fault is the severity that breaks a promise.
const Fault = "fault"

// FindingOf converts.
func FindingOf(f *berthv1.Finding) Finding {
	severity := "warning"
	if f.GetFault() {
		severity = Fault
	}
	return Finding{severity, f.GetKind(), f.GetSubject(), f.GetProblem(), f.GetAdvice()}
}

// Write writes nothing if there are no findings.
func (d Diagnosis) Write(out io.Writer) error {
	for _, f := range d.Findings {
		problem := Printable(fmt.Sprintf("%s: %s: %s", f.Severity, cmp.Or(f.Subject, "the node"), f.Problem))
		if _, err := fmt.Fprintf(out, "%s\n    %s\n", problem, Printable(f.Advice)); err != nil {
			return err
		}
	}
	return nil
}
