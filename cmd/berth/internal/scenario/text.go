package scenario

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/podresources"
)

// A Narrator describes each step's outcome, and what it changed.
type Narrator struct {
	Picture *render.Picture
	// EveryStep has the picture drawn after each step, and not only at the End.
	EveryStep bool

	before Result
}

// Step takes the results in order.
func (n *Narrator) Step(result Result) string {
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
	headline := fmt.Sprintf("%d. %s\n", result.Step, render.Printable(title+": "+outcome))

	var rows [][]string
	for _, pod := range slices.Sorted(maps.Keys(n.before.Pods)) {
		if result.Pods[pod] == nil {
			rows = append(rows, []string{pod, "freed"})
		} else if result.Phases[pod] != n.before.Phases[pod] {
			rows = append(rows, []string{pod, result.Phases[pod]})
		}
	}
	for _, pod := range slices.Sorted(maps.Keys(result.Pods)) {
		if now, has := result.PodLevel[pod]; has && (n.before.Pods[pod] == nil || describe(now) != describe(n.before.PodLevel[pod])) {
			rows = append(rows, []string{pod, describe(now)})
		}
		for _, name := range slices.Sorted(maps.Keys(result.Pods[pod])) {
			if was, known := n.before.Pods[pod][name]; !known || describe(was) != describe(result.Pods[pod][name]) {
				rows = append(rows, []string{pod + "/" + name, describe(result.Pods[pod][name])})
			}
		}
	}
	if result.Shared != n.before.Shared {
		rows = append(rows, []string{"shared pool", result.Shared})
	}
	n.before = result
	text := headline + render.Table("     ", rows)
	if n.EveryStep {
		text += n.draw() + "\n"
	}
	return text
}

// End follows the last step.
func (n *Narrator) End() string {
	if n.EveryStep || n.before.Snapshot == nil {
		return ""
	}
	return n.draw()
}

func (n *Narrator) draw() string {
	return "\n" + n.Picture.Draw(podresources.DescribeState(n.before.Snapshot))
}

func describe(h Holding) string {
	return cmp.Or(render.Holdings(h.CPUs, h.Mems, h.Devices), "nothing pinned")
}

// DescribeUnmet is empty for a step that has met its expectations.
func DescribeUnmet(path string, result Result) string {
	if result.Unmet == nil {
		return ""
	}
	title := strings.TrimSpace(result.Verb + " " + result.Subject)
	lines := slices.Concat([]string{fmt.Sprintf("FAIL %s: step %d, %s", path, result.Step, title)}, result.Unmet)
	if result.Failure != nil {
		lines = append(lines, "the refusal: "+result.Message)
	}
	for i, line := range lines {
		lines[i] = render.Printable(line)
	}
	return strings.Join(lines, "\n     ") + "\n"
}
