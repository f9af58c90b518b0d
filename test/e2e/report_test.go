//go:build vm

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/testing/expect"
)

// Ginkgo's states of a spec. Any other is a kind of failure.
const (
	passed  = "passed"
	skipped = "skipped"
)

// A spec is one of the node suite's tests, and how a run of it ended.
type spec struct {
	name     string
	file     string // its path in Kubernetes' tree
	line     int
	state    string
	message  string // why it failed or was skipped
	duration time.Duration
}

func (s spec) String() string { return fmt.Sprintf("%s:%d", path.Base(s.file), s.line) }

func (s spec) failed() bool { return s.state != passed && s.state != skipped }

// ginkgoReport is what --ginkgo.json-report writes.
type ginkgoReport []struct {
	SpecReports []struct {
		ContainerHierarchyTexts []string
		LeafNodeType            string
		LeafNodeText            string
		LeafNodeLocation        struct {
			FileName   string
			LineNumber int
		}
		State   string
		RunTime time.Duration
		Failure struct{ Message string }
	}
}

// readReport returns the specs that a run got to, in the order of the source.
func readReport(t *testing.T, file string) (specs []spec) {
	t.Helper()
	text, err := os.ReadFile(file)
	expect.NoError(t, err)
	var report ginkgoReport
	expect.NoError(t, json.Unmarshal(text, &report))
	for _, suite := range report {
		for _, r := range suite.SpecReports {
			outOfFocus := r.State == skipped && r.Failure.Message == ""
			if r.LeafNodeType != "It" || outOfFocus {
				continue
			}
			words := slices.DeleteFunc(append(r.ContainerHierarchyTexts, r.LeafNodeText), func(text string) bool { return text == "" })
			specs = append(specs, spec{
				name: strings.Join(words, " "), file: r.LeafNodeLocation.FileName, line: r.LeafNodeLocation.LineNumber,
				state: r.State, message: r.Failure.Message, duration: r.RunTime,
			})
		}
	}
	slices.SortFunc(specs, func(a, b spec) int {
		return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.line, b.line), cmp.Compare(a.name, b.name))
	})
	return specs
}

// A pattern is a part of a spec's name, in which " ... " stands for any text.
type pattern string

func (p pattern) regexp() string {
	return strings.ReplaceAll(regexp.QuoteMeta(string(p)), regexp.QuoteMeta(" ... "), ".*")
}

func (p pattern) matches(s spec) bool { return regexp.MustCompile(p.regexp()).MatchString(s.name) }
