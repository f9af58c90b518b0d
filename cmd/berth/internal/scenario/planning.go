package scenario

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/topology"
)

func parseFit(argument json.RawMessage, _ string) (step, error) {
	f, err := document.DecodeStrict[struct {
		Pod        json.RawMessage `json:"pod"`
		Without    []document.Text `json:"without"`
		Candidates []int           `json:"candidates"`
		Selected   *int            `json:"selected"`
	}](argument)
	if err != nil {
		return step{}, err
	}
	if absent(f.Pod) {
		return step{}, errors.New("pod: required")
	}
	pod, err := parsePod(f.Pod)
	if err != nil {
		return step{}, fmt.Errorf("pod: %w", err)
	}
	var options []berth.PlaceOption
	if f.Selected != nil {
		if *f.Selected < 0 || *f.Selected >= topology.MaxNodes {
			return step{}, fmt.Errorf("selected: %d is outside 0 to %d", *f.Selected, topology.MaxNodes-1)
		}
		options = append(options, berth.OnNode(*f.Selected))
	}
	return step{subject: pod.Name, run: func(_ context.Context, w *world) error {
		query := berth.FitQuery{Candidates: f.Candidates}
		for _, name := range f.Without {
			query.Without = append(query.Without, w.names.uid(string(name)))
		}
		verdict, err := w.node.Fit(pod, query, options...)
		if w.answer.Unsuitable = append([]int{}, verdict.Unsuitable...); err != nil {
			return err
		}
		if w.answer.Nodes, w.answer.EverFits = verdict.Nodes.String(), &verdict.EverFits; verdict.Refusal != nil {
			return verdict.Refusal
		}
		return nil
	}}, nil
}

func (w *world) preempt(ctx context.Context, pod *v1.Pod) error {
	eviction, err := w.node.Preempt(ctx, pod, berth.PreemptQuery{})
	w.answer.Nodes, w.answer.Victims = eviction.Nodes.String(), []string{}
	for _, uid := range eviction.Victims {
		w.answer.Victims = append(w.answer.Victims, w.names.byUID[uid])
	}
	return err
}

func (w *world) resize(ctx context.Context, pod *v1.Pod) error {
	if _, err := w.node.Resize(ctx, pod); err != nil {
		return err
	}
	return w.node.ConfirmResize(ctx, pod)
}
