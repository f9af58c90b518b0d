package nodeplan

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/manifests"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/cli/totals"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
)

// Count says for each workload by itself how many of its pods fit. It leaves the node as it is.
func (n *Node) Count(ctx context.Context, workloads []*manifests.Workload) (render.Counts, error) {
	counts := render.Counts{Pods: []render.Count{}}
	for _, w := range workloads {
		alone := &Node{n.view, n.totals.Clone(), n.notices}
		count, err := alone.fill(ctx, w)
		if err != nil {
			return counts, err
		}
		count.NotJudged = n.notJudged(w)
		counts.Pods = append(counts.Pods, count)
		counts.NotJudged = append(counts.NotJudged, render.NotJudged(w.String(), count.NotJudged)...)
	}
	return counts, nil
}

// fill admits copies of a workload's pod until one is refused.
func (n *Node) fill(ctx context.Context, w *manifests.Workload) (render.Count, error) {
	count := render.Count{Namespace: w.Pod.Namespace, Name: w.Pod.Name}
	requests := totals.Requests(w.Pod)
	var batch podspec.Batch
	for fitting := 0; ; fitting++ {
		pod := w.Replica(fitting)
		pod.Status.Phase = ""
		entry, err := n.admit(ctx, w, pod)
		if refusal, isRefused := errors.AsType[*ledger.Refusal](err); isRefused {
			n.noteCrowd(int64(fitting))
			count.Count = &fitting
			count.Next = refusal.Error()
			return count, nil
		}
		if err != nil {
			return count, err
		}
		if cause := keptApartBy(pod); cause != "" {
			count.Count = new(1)
			count.Next = fmt.Sprintf("the %s of %s keeps its pods on different nodes", cause, w)
			return count, nil
		}
		if entry.HoldsNothing() { // so only the totals limit the copies
			more, isLimited := n.totals.Copies(requests)
			if !isLimited {
				return count, nil
			}
			n.totals.Add(requests, more)
			fitting += int(more)
		}
		if err := batch.Add(pod, pod.Size(), 1); err != nil {
			return count, command.BadInput(fmt.Errorf("over %d copies of %s fit, and %w", fitting, count.Name, err))
		}
	}
}
