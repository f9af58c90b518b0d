//go:build vm

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

// expectedFailures are the specs that the stock kubelet passes, and in which Berth differs on purpose.
// Each has a row in docs/kubelet-compatibility.md.
var expectedFailures = []pattern{
	"Device Plugin ... assignments across node reboots if fails admission",
	"Device Manager ... fail with admission error after kubelet restart in case device plugin hasn't re-registered",
}

func isExpectedFailure(s spec) bool {
	return slices.ContainsFunc(expectedFailures, func(p pattern) bool { return p.matches(s) })
}

// judgeSelected wants each pattern's spec to have run. It must pass, unless it is an expected failure, which must fail.
func judgeSelected(patterns []pattern, specs []spec) (faults []string) {
	for _, p := range patterns {
		if !slices.ContainsFunc(specs, p.matches) {
			faults = append(faults, fmt.Sprintf("no spec is named %q", p))
		}
	}
	for _, s := range specs {
		switch {
		case s.state == skipped:
			faults = append(faults, fmt.Sprintf("%s was skipped: %s", s, s.message))
		case s.failed() && !isExpectedFailure(s):
			faults = append(faults, fmt.Sprintf("%s failed: %s", s, s.message))
		case !s.failed() && isExpectedFailure(s):
			faults = append(faults, fmt.Sprintf("%s passed, and is listed as an expected failure", s))
		}
	}
	return faults
}

// outcomeOf judges a spec of the long run by its results under Berth and under the stock kubelet.
func outcomeOf(s spec, ours, theirs result) (outcome string, fine bool) {
	switch {
	case ours.State == "" || ours.failed() && theirs.State == "":
		return "not run", false
	case ours.State == skipped:
		return "skipped", true
	case ours.State == passed && isExpectedFailure(s):
		return "unexpected pass", false
	case ours.State == passed:
		return "passed", true
	case theirs.failed():
		return "fails on the stock kubelet too", true
	case isExpectedFailure(s):
		return "expected failure", true
	default:
		return "unexpected failure", false
	}
}

func TestJudging(t *testing.T) {
	const ordinary = pattern("CPU Manager ... pins")
	listed := expectedFailures[0]
	for _, test := range []struct {
		name    string
		pattern pattern
		state   string // none if the spec did not run
		fault   string
	}{
		{"a pass", ordinary, passed, ""},
		{"an expected failure", listed, "failed", ""},
		{"nothing ran", ordinary, "", `no spec is named "CPU Manager ... pins"`},
		{"a skip", ordinary, skipped, "a_test.go:1 was skipped: why"},
		{"a failure", ordinary, "failed", "a_test.go:1 failed: why"},
		{"a time-out", ordinary, "timedout", "a_test.go:1 failed: why"},
		{"an unexpected pass", listed, passed, "a_test.go:1 passed, and is listed as an expected failure"},
	} {
		t.Run(test.name, func(t *testing.T) {
			var specs []spec
			if test.state != "" {
				specs = []spec{{name: string(test.pattern), file: "a_test.go", line: 1, state: test.state, message: "why"}}
			}
			expect.Equal(t, strings.Join(judgeSelected([]pattern{test.pattern}, specs), "; "), test.fault)
		})
	}
}
