package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/cmd/berth/internal/manifests"
	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/podresources"
)

// count answers once for the replicas of a workload. That none fits is an answer too, and no failure.
func (t *planTarget) count(cmd *cobra.Command, output *output, pods []*v1.Pod) error {
	view, err := t.view(cmd)
	if err != nil {
		return err
	}
	pods = slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return !manifests.IsFirstReplica(pod) })
	counts := render.Counts{Pods: make([]render.Count, len(pods))}
	notes := sets.New[string]()
	for i, pod := range pods {
		if counts.Pods[i], err = countCopies(cmd.Context(), view, pod); err != nil {
			return err
		}
		request, err := fitRequest(pods[i : i+1])
		if err != nil {
			return err
		}
		alone, err := podresources.Fit(cmd.Context(), stillNode{view}, request)
		if err != nil {
			return err
		}
		notes.Insert(planNotes(pods[i:i+1], alone, view)...)
	}
	warn(cmd, sets.List(notes))
	return show(output, counts, counts.Text)
}

func countCopies(ctx context.Context, view *planner.View, original *v1.Pod) (render.Count, error) {
	count := render.Count{Namespace: original.Namespace, Name: workloadName(original)}
	pod := *original
	pod.Status = v1.PodStatus{}
	var copies podspec.Batch
	for fitting := 0; ; fitting++ {
		pod.UID = types.UID(fmt.Sprint("copy ", fitting))
		pod.Name = fmt.Sprint(count.Name, "-", fitting)
		next, err := view.With(ctx, &pod)
		if refusal, ok := errors.AsType[*ledger.Refusal](err); ok {
			count.Count = &fitting
			count.Next = refusal.Error()
			return count, nil
		}
		if err != nil || next.Snapshot().Pod(pod.UID).HoldsNothing() {
			return count, err
		}
		if err := copies.Add(&pod, pod.Size(), 1); err != nil {
			return count, badInput{fmt.Errorf("over %d copies of %s fit, and %w", fitting, count.Name, err)}
		}
		view = next
	}
}
