package berth_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

func wideConfig(t failer) berth.Config {
	t.Helper()
	return staticConfig(t, topology.Synthetic{Sockets: 64, CoresPerCache: 8, ThreadsPerCore: 2, MemoryPerNode: 32 << 30})
}

// slowPod fits wideConfig's machine, and takes too long for the ledger's turn.
func slowPod() *v1.Pod { return testpod.New("slow", slices.Repeat([]string{twoCPUs}, 300)...) }

// admitSlowPod calls meanwhile after each plan that is made outside the turn.
func (r *rig) admitSlowPod(ctx context.Context, meanwhile func(plans int)) (*ledger.Pod, error) {
	request, err := ledger.NewPod(slowPod())
	must(r.t, err)
	plans := -1 // the first is given up within the turn
	return berth.ChangePod(r.Node, ctx, request, func(v placement.View) (*ledger.Pod, error) {
		planned, err := v.Admit(request)
		plans++
		if plans > 0 {
			meanwhile(plans)
		}
		return planned, err
	})
}

func TestOthersGoOnWhileASlowPodIsPlanned(t *testing.T) {
	r := open(t, wideConfig(t))
	r.admit("web", "burstable cpu=1")
	plans := 0
	_, err := r.admitSlowPod(t.Context(), func(n int) {
		plans = n
		r.start("web", "1")
	})
	must(t, err)
	same(t, plans, 1)
	r.expect("web:admitted slow:admitted")
}

func TestASlowPlanIsMadeAgainIfItNoLongerHolds(t *testing.T) {
	changes := map[string]func(r *rig){
		"its CPUs are taken": func(r *rig) { r.admit("quick", twoCPUs) },
		"the policies change": func(r *rig) {
			r.config.Alignment.Policy = topology.PolicyRestricted
			_, err := r.Reconfigure(t.Context(), r.config)
			must(t, err)
		},
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			r := open(t, wideConfig(t))
			plans := 0
			pod, err := r.admitSlowPod(t.Context(), func(n int) {
				plans = n
				if n == 1 {
					change(r)
				}
			})
			must(t, errors.Join(err, r.Snapshot().Check()))
			same(t, plans, 2)
			same(t, pod.CPUs().Len(), 600)
		})
	}
}

func TestASlowPodIsRefusedIfTheNodeKeepsChanging(t *testing.T) {
	r := open(t, wideConfig(t))
	_, err := r.admitSlowPod(t.Context(), func(n int) { r.admit(fmt.Sprint("p", n), twoCPUs) })
	same(t, refusalIn(t, err).Retryable && errors.Is(err, planner.ErrOutOfTime), true)
	r.expect("p1:admitted p2:admitted p3:admitted")
}

func TestADeadlineEndsAPlanWithARetryableRefusal(t *testing.T) {
	r := open(t, wideConfig(t))
	ctx := &expiringContext{Context: t.Context()}
	_, err := r.admitSlowPod(ctx, func(int) { ctx.expired = true })
	same(t, refusalIn(t, err).Retryable && errors.Is(err, planner.ErrOutOfTime), true)
	same(t, errors.Is(err, context.DeadlineExceeded), true)
	r.expect("")
}

// expiringContext has a deadline that passes when the test says so.
type expiringContext struct {
	context.Context //nolint:containedctx // it is one

	expired bool
}

func (c *expiringContext) Err() error {
	if c.expired {
		return context.DeadlineExceeded
	}
	return nil
}

func TestAPlanEndsWithItsContext(t *testing.T) {
	r := open(t, wideConfig(t))
	ctx, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	_, err := r.View().Fit(ctx, slowPod(), berth.FitQuery{})
	same(t, errors.Is(err, context.DeadlineExceeded), true)
}

func TestFitAndAdmitAgreeOnASlowPod(t *testing.T) {
	r := open(t, wideConfig(t))
	verdict, err := r.Fit(slowPod(), berth.FitQuery{})
	must(t, err)
	grant, err := r.Admit(t.Context(), slowPod())
	must(t, err)
	same(t, fmt.Sprint(grant.Containers()), fmt.Sprint(verdict.Grant.Containers()))
}

func TestARefusalForLackOfTimeSaysSoAndIsRetryable(t *testing.T) {
	r := open(t, staticConfig(t, topology.Synthetic{Sockets: 1024, CoresPerCache: 4, MemoryPerNode: 32 << 30}))
	refusal := r.refuse("huge", slices.Repeat([]string{"sidecar " + twoCPUs, "init " + twoCPUs, twoCPUs}, 333)...)
	same(t, refusal.Retryable && errors.Is(refusal, planner.ErrOutOfTime), true)
	mentions(t, refusal, "time")
}
