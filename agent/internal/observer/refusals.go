package observer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
)

const (
	// recentRounds is how far back a refusal may lie by the time that the API server tells of it.
	recentRounds = 10
	// A finding outlasts its pod, which a controller may delete at once.
	findingLifetime = 24 * time.Hour
	maxFindings     = 100
)

// refusals judges the pods that the kubelet has refused for want of a place.
type refusals struct {
	// seen are those that have been judged, or that were refused before the first round. Until then it is nil.
	seen sets.Set[types.UID]
	// recent has a view for each of the last rounds.
	recent []*planner.View

	findings            []finding
	needless, justified int
}

func isRefused(pod *v1.Pod) bool {
	reason := ledger.Reason(pod.Status.Reason)
	reasons := []ledger.Reason{ledger.SMTAlignmentError, ledger.UnexpectedAdmissionError, ledger.EmptyPodSharedPoolError}
	isAffinity := strings.HasSuffix(string(reason), string(ledger.TopologyAffinityError))
	return pod.Status.Phase == v1.PodFailed && (isAffinity || slices.Contains(reasons, reason))
}

// judge returns an event for each new refusal. It judges none under policies that are only inferred.
func (r *refusals) judge(ctx context.Context, now *round, manifests []*v1.Pod) (events []ledger.Event) {
	r.recent = append(r.recent[max(len(r.recent)-recentRounds+1, 0):], now.view)
	hasExpired := func(f finding) bool { return time.Now().After(f.expires) }
	r.findings = slices.DeleteFunc(r.findings, hasExpired)
	seen := sets.New[types.UID]()
	for _, pod := range manifests {
		if !isRefused(pod) {
			continue
		}
		seen.Insert(pod.UID)
		request, err := ledger.NewPod(pod)
		if r.seen == nil || r.seen.Has(pod.UID) || err != nil {
			continue
		}
		verdict := "not judged, since the kubelet's policies are unknown"
		if now.unread == nil {
			verdict = r.count(pod, r.placeFor(ctx, pod))
		}
		refusal := &ledger.Refusal{
			Reason: ledger.Reason(pod.Status.Reason),
			Pod:    request.String(),
			Detail: verdict + "; the kubelet says: " + pod.Status.Message,
		}
		events = append(events, ledger.Event{Kind: ledger.AdmissionEnded, Pod: request, Err: refusal})
	}
	r.seen = seen
	return events
}

// placeFor returns nothing unless the pod fits each recent view, so that one that has left since does not count.
func (r *refusals) placeFor(ctx context.Context, refused *v1.Pod) string {
	// A plugin that fails its call would fail Berth's too.
	if strings.Contains(refused.Status.Message, "rpc error") {
		return ""
	}
	pod := *refused
	pod.Status = v1.PodStatus{}
	var verdict planner.Verdict
	for _, view := range slices.Compact(slices.Clone(r.recent)) {
		var err error
		verdict, err = view.Fit(ctx, &pod, planner.FitQuery{Without: []types.UID{pod.UID}})
		if err != nil || verdict.Refusal != nil || lacksPlugin(view, &pod) {
			return ""
		}
	}
	var places []string
	for _, place := range verdict.Grant.Containers() {
		if !place.Nodes.IsEmpty() {
			places = append(places, fmt.Sprintf("%s on NUMA node %v", place.Container, place.Nodes))
		} else if !place.CPUs.IsEmpty() {
			places = append(places, fmt.Sprintf("%s on CPUs %v", place.Container, place.CPUs))
		}
	}
	return cmp.Or(strings.Join(places, ", "), "its containers in the shared pool")
}

// lacksPlugin is for a resource of which the kubelet shows no device. The planner takes that for none of its business.
func lacksPlugin(view *planner.View, pod *v1.Pod) bool {
	request, err := ledger.NewPod(pod)
	isUnknown := func(amount ledger.Amount) bool {
		_, offered := view.Snapshot().Usage().Pool(amount.Resource)
		return !offered
	}
	return err != nil || slices.ContainsFunc(request.Containers, func(c ledger.Container) bool {
		return slices.ContainsFunc(c.Demand.Devices, isUnknown)
	})
}

// count returns the verdict in words.
func (r *refusals) count(pod *v1.Pod, place string) string {
	if place == "" {
		r.justified++
		return "Berth may have refused it too"
	}
	r.needless++
	r.findings = append(r.findings[max(len(r.findings)-maxFindings+1, 0):], finding{
		kind:    needlessRefusal,
		subject: pod.Namespace + "/" + pod.Name,
		problem: fmt.Sprintf(
			"the kubelet refused it with %s, and Berth would have admitted it, with %s", pod.Status.Reason, place,
		),
		advice:  "see berth explain",
		expires: time.Now().Add(findingLifetime),
	})
	return "Berth would have admitted it"
}
