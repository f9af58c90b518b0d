package adapter

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"

	"github.com/berth/berth"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
)

const (
	// waitBudget is how long a batch of admissions may wait in all. A force-deleted pod lives about 2 s,
	// and while an admission waits, the kubelet adds, deletes and resizes no other pod.
	waitBudget = 3 * time.Second
	// batchGap without an admission ends a batch.
	batchGap = time.Second
	waitStep = 100 * time.Millisecond
)

// admissionWait is what is left of the budget. The zero value is ready.
type admissionWait struct {
	mu     sync.Mutex
	waited time.Duration
	last   time.Time
}

// begin returns when an admission must stop waiting, and a function to call at its end.
func (p *admissionWait) begin() (deadline time.Time, end func(waited time.Duration)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.last) > batchGap {
		p.waited = 0
	}
	return time.Now().Add(waitBudget - p.waited), func(waited time.Duration) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.waited, p.last = p.waited+waited, time.Now()
	}
}

// admitHandler is Berth's admission, for new pods and for resizes.
type admitHandler struct{ *core }

func (h admitHandler) Admit(ctx context.Context, attrs *lifecycle.PodAdmitAttributes) lifecycle.PodAdmitResult {
	admit := h.admit
	if attrs.Operation == lifecycle.ResizeOperation {
		admit = h.grow
	}
	err := admit(ctx, attrs.Pod)
	h.reconcileSoon() // to find the containers of a pod that runs already, and what a later handler rejects
	if err == nil {
		return lifecycle.PodAdmitResult{Admit: true}
	}
	result := lifecycle.PodAdmitResult{Reason: string(state.UnexpectedAdmissionError), Message: err.Error()}
	if refusal, ok := errors.AsType[*berth.Refusal](err); ok {
		result.Reason = string(refusal.Reason)
		result.Message = strings.TrimPrefix(result.Message, result.Reason+": ")
		// The kubelet defers a resize for any other reason, and tries it again.
		if attrs.Operation == lifecycle.ResizeOperation && !refusal.Retryable {
			result.Reason = v1.PodReasonInfeasible
		}
	}
	// A kubelet has no words for classes.
	if attrs.Operation != lifecycle.ResizeOperation && result.Reason != string(state.InvalidClass) {
		result.Message = h.inKubeletsWords(attrs.Pod, err) + ": " + result.Message
	}
	return result
}

// admit first waits for room, since the kubelet's refusals are final. Then it waits for the place in the pod's hint,
// since any other place may be planned for another pod. The second wait has a separate budget, so that it never uses
// up the time that a later pod needs to be admitted at all.
func (m *core) admit(ctx context.Context, pod *v1.Pod) error {
	near := m.locateClaims(ctx, pod)
	fit := func(without ...types.UID) (berth.Verdict, error) {
		return m.node.Fit(pod, berth.FitQuery{Without: without}, near)
	}
	lacksRoom := func(without ...types.UID) bool {
		verdict, err := fit(without...)
		return verdict.Refusal != nil || errors.As(err, new(*berth.ResizeRequiredError))
	}
	lacksHintedPlace := func(without ...types.UID) bool {
		verdict, err := fit(without...)
		return err == nil && verdict.Refusal == nil && !verdict.Grant.FollowsHint()
	}
	err := m.makeRoom(ctx, &m.admissionWait, lacksRoom)
	isHinted := m.node.Config().FollowHints && pod.Annotations[planner.HintAnnotation] != ""
	if err == nil && isHinted && m.isNewPod(pod.UID) {
		err = m.makeRoom(ctx, &m.hintWait, lacksHintedPlace)
	}
	if err != nil {
		return err
	}
	return m.admitOnce(ctx, pod, near)
}

// isNewPod is true also of a pod that only a sweep has found.
func (m *core) isNewPod(uid types.UID) bool {
	known := m.node.Snapshot().Pod(uid)
	return known == nil || known.IsTrackedOnly()
}

// makeRoom waits while only terminating pods are in the way, and so for no plugin.
func (m *core) makeRoom(ctx context.Context, budget *admissionWait, lacks func(without ...types.UID) bool) error {
	var waited time.Duration
	deadline, end := budget.begin()
	defer func() { end(waited) }()
	if !lacks() {
		return nil
	}
	// Nobody says when a pod is rejected or gone, so the room may be there already.
	start := time.Now()
	for m.sweep(ctx); lacks() && !lacks(m.terminating()...) && time.Now().Before(deadline); m.sweep(ctx) {
		if err := pause(ctx); err != nil {
			return err
		}
	}
	waited = time.Since(start)
	return nil
}

// pause waits for one waitStep. It returns an error if ctx ends first.
func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(waitStep):
		return nil
	}
}

func (m *core) terminating() (uids []types.UID) {
	for _, pod := range m.node.Snapshot().Passing() {
		if pod.Phase() == state.Terminating {
			uids = append(uids, pod.UID)
		}
	}
	return uids
}

func (m *core) admitOnce(ctx context.Context, pod *v1.Pod, near berth.PlaceOption) error {
	known := m.node.Snapshot().Pod(pod.UID)
	_, err := m.node.Admit(ctx, pod, near)
	if errors.As(err, new(*berth.ResizeRequiredError)) && known != nil && known.Phase() != state.Terminating {
		// The kubelet has restarted in mid-resize, and a refusal would kill the pod.
		_, err = m.node.Admit(ctx, sizesHeld(known).applyTo(pod, known))
	}
	if err != nil || known == nil {
		return err
	}
	// A kubelet that starts with a new policy, and without its state files, pins the running pods too.
	logger := klog.FromContext(ctx)
	if _, err := m.node.Pin(ctx, pod.UID); err != nil {
		logger.Error(err, "Cannot pin a running pod", "pod", klog.KObj(pod))
	}
	if m.PodHasExclusiveCPUs(logger, pod) {
		m.reviewQuota(pod.UID)
	}
	return nil
}

// readmit is for a pod that the kubelet starts without an admission: a static one that has come back under its old UID.
func (m *core) readmit(ctx context.Context, pod *v1.Pod) error {
	if m.node.Snapshot().Accepts(pod.UID) == nil && !m.isNewPod(pod.UID) {
		return nil
	}
	return m.admitOnce(ctx, pod, m.locateClaims(ctx, pod))
}
