package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/history"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/explain"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain POD",
		Short: "Say where a pod is and why there, or why it was refused and what would have let it in",
		Long: `Account for a pod's latest admission or refusal, from the node's history.
POD is a name, namespace/name or UID.
With --socket or --capture there is no history, so only a pod that is on the node can be explained.`,
		Args: cobra.ExactArgs(1),
	}
	folder := historyFlag(cmd)
	socket := socketFlags(cmd)
	captured := cmd.Flags().String("capture", "", captureUsage)
	output := command.OutputFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("history", "socket", "capture")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		s := &story{name: args[0], namespaces: sets.New[string]()}
		var view *planner.View
		switch _, missing := folder.find(); {
		case *captured != "":
			view, err = loadCapture(*captured)
		case socket.path != "" || missing != nil:
			view, err = socket.view(cmd.Context())
		default:
			view, err = s.read(folder)
		}
		if err != nil {
			return err
		}
		explanation, err := s.explain(view)
		if err != nil {
			return err
		}
		return command.Show(output, explanation, explanation.Text)
	}
	return cmd
}

// A story is the latest admission or refusal of the pods of one name, and what became of that pod.
type story struct {
	name       string
	namespaces sets.Set[string]

	decision history.Record
	// before is nil if the node is not known at that time.
	before *planner.View
	later  []history.Record
}

// read returns the node at the end, if that is known.
func (s *story) read(folder *historyFolder) (*planner.View, error) {
	end, err := folder.walk(func(r history.Record, m *history.Moment) bool {
		if r.Pod == nil || !explain.IsNamed(r.Pod, s.name) {
			return true
		}
		s.namespaces.Insert(r.Pod.Namespace)
		if r.Kind != history.Grant && r.Kind != history.Refusal {
			s.later = append(s.later, r)
			return true
		}
		s.decision = r
		s.before, _ = m.View() // it is explained as far as it can be without
		s.later = nil
		return true
	})
	if err != nil {
		return nil, err
	}
	view, _ := end.View() // likewise
	return view, nil
}

func (s *story) explain(now *planner.View) (render.Explanation, error) {
	s.findAmong(now)
	switch {
	case s.namespaces.Len() > 1:
		return render.Explanation{}, command.BadInput(
			fmt.Errorf("the namespaces %q have pods of that name; say namespace/name", sets.List(s.namespaces)),
		)
	case s.decision.Pod == nil && s.later != nil:
		return render.Explanation{}, errors.New(
			"that pod has gone, and the history no longer has its admission; see berth history",
		)
	case s.decision.Pod == nil:
		return render.Explanation{}, fmt.Errorf("there is no record of a pod %.300q", s.name)
	}
	pod := s.decision.Pod
	e := render.Explanation{Event: render.EventOf(s.decision), Hint: pod.HintOutcome}
	latest := pod
	for _, r := range s.later {
		if r.Pod.UID != pod.UID {
			continue
		}
		e.Later = append(e.Later, render.EventOf(r))
		if r.Kind != history.ResizeRefusal {
			latest = r.Pod
		}
	}
	switch {
	case ledger.IsSummary(pod):
		e.Why = []string{"the pod is so large that only the sum of what it holds is on record"}
		e.Places = render.PlacesOf(nil, latest)
	case s.before == nil:
		e.Why = []string{"the history does not have the rest of the node at that time"}
		if s.decision.Kind == history.Grant {
			e.Places = render.PlacesOf(nil, latest)
		}
	case s.decision.Kind == history.Refusal:
		e.Policy = explain.Policy(s.before, pod)
		explain.Refusal(&e, s.before, s.decision)
	default:
		e.Policy = explain.Policy(s.before, pod)
		e.Places = render.PlacesOf(s.before.Snapshot(), latest)
		e.Why = append(explain.Claims(pod), explain.Place(s.before, pod)...)
	}
	if e.Hint != "" {
		e.Why = slices.Insert(e.Why, 0, explain.Hint(e.Hint))
	}
	return e, nil
}

// findAmong is for a pod that is older than the history.
func (s *story) findAmong(now *planner.View) {
	if now == nil {
		return
	}
	for _, pod := range slices.Backward(now.Snapshot().Pods()) {
		if !explain.IsNamed(pod, s.name) {
			continue
		}
		s.namespaces.Insert(pod.Namespace)
		if s.decision.Pod == nil {
			s.decision = history.Record{Time: time.Now(), Kind: render.Held, Pod: pod}
			s.before = now
		}
	}
}
