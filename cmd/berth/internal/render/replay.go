package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/cmd/berth/internal/scenario"
	"github.com/berth/berth/podresources"
)

// Replay describes each step's outcome, and what it changed.
type Replay struct {
	Picture *Picture
	// EveryStep has the picture drawn after each step, and not only at the End.
	EveryStep bool

	before scenario.Result
}

// Step takes the results in order.
func (r *Replay) Step(result scenario.Result) string {
	outcome := "ok"
	switch {
	case result.Failure != nil && result.Retryable:
		outcome = "refused for now: " + result.Message
	case result.Failure != nil:
		outcome = "refused: " + result.Message
	case len(result.Displaced) > 0:
		outcome = "displaced " + strings.Join(result.Displaced, ", ")
	case len(result.Victims) > 0:
		outcome = "evict " + strings.Join(result.Victims, ", ") + " for node " + result.Nodes
	case result.Nodes != "":
		outcome = "fits on node " + result.Nodes
	}
	if len(result.Unsuitable) > 0 {
		outcome += fmt.Sprintf("; unsuitable nodes: %v", result.Unsuitable)
	}
	title := strings.TrimSpace(result.Verb + " " + result.Subject)
	headline := fmt.Sprintf("%d. %s\n", result.Step, Printable(title+": "+outcome))

	var rows [][]string
	for _, pod := range slices.Sorted(maps.Keys(r.before.Pods)) {
		if result.Pods[pod] == nil {
			rows = append(rows, []string{pod, "freed"})
		} else if result.Phases[pod] != r.before.Phases[pod] {
			rows = append(rows, []string{pod, result.Phases[pod]})
		}
	}
	for _, pod := range slices.Sorted(maps.Keys(result.Pods)) {
		if now, has := result.PodLevel[pod]; has && (r.before.Pods[pod] == nil || describe(now) != describe(r.before.PodLevel[pod])) {
			rows = append(rows, []string{pod, describe(now)})
		}
		for _, name := range slices.Sorted(maps.Keys(result.Pods[pod])) {
			if was, known := r.before.Pods[pod][name]; !known || describe(was) != describe(result.Pods[pod][name]) {
				rows = append(rows, []string{pod + "/" + name, describe(result.Pods[pod][name])})
			}
		}
	}
	if result.Shared != r.before.Shared {
		rows = append(rows, []string{"shared pool", result.Shared})
	}
	r.before = result
	text := headline + table("     ", rows)
	if r.EveryStep {
		text += r.draw() + "\n"
	}
	return text
}

// End follows the last step.
func (r *Replay) End() string {
	if r.EveryStep || r.before.Snapshot == nil {
		return ""
	}
	return r.draw()
}

func (r *Replay) draw() string {
	return "\n" + r.Picture.Draw(podresources.DescribeState(r.before.Snapshot))
}

func describe(h scenario.Holding) string {
	return cmp.Or(holdings(h.CPUs, h.Mems, devices(h.Devices)), "nothing pinned")
}

// Unmet is empty for a step that has met its expectations.
func Unmet(path string, result scenario.Result) string {
	if result.Unmet == nil {
		return ""
	}
	title := strings.TrimSpace(result.Verb + " " + result.Subject)
	lines := slices.Concat([]string{fmt.Sprintf("FAIL %s: step %d, %s", path, result.Step, title)}, result.Unmet)
	if result.Failure != nil {
		lines = append(lines, "the refusal: "+result.Message)
	}
	for i, line := range lines {
		lines[i] = Printable(line)
	}
	return strings.Join(lines, "\n     ") + "\n"
}
