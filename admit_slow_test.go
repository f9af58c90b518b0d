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
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

func wideConfig(t expect.T) berth.Config {
	t.Helper()
	return testnode.Config(t, topology.Synthetic{Sockets: 64, CoresPerCache: 8, ThreadsPerCore: 2, MemoryPerNode: 32 << 30})
}

// slowPod fits wideConfig's machine, and takes too long for the write lock.
func slowPod() *v1.Pod { return testpod.New("slow", slices.Repeat([]string{twoCPUs}, 300)...) }

// admitSlowPod calls meanwhile after each plan that is made outside the lock.
func admitSlowPod(ctx context.Context, r *testnode.Rig, meanwhile func(plans int)) (*ledger.Pod, error) {
	request, err := ledger.NewPod(slowPod())
	expect.NoError(r.T, err)
	plans := -1 // the first is given up within the lock
	return berth.CommitterOf(r.Node).ChangePod(ctx, request, func(v placement.View) (*ledger.Pod, error) {
		planned, err := v.Admit(request)
		plans++
		if plans > 0 {
			meanwhile(plans)
		}
		return planned, err
	})
}

func TestOthersGoOnWhileASlowPodIsPlanned(t *testing.T) {
	r := testnode.Open(t, wideConfig(t))
	r.MustAdmit("web", "burstable cpu=1")
	plans := 0
	_, err := admitSlowPod(t.Context(), r, func(n int) {
		plans = n
		r.MustStart("web", "1")
	})
	expect.NoError(t, err)
	expect.Equal(t, plans, 1)
	r.ExpectPhases("web:admitted slow:admitted")
}

func TestASlowPlanIsMadeAgainIfItNoLongerHolds(t *testing.T) {
	changes := map[string]func(r *testnode.Rig){
		"its CPUs are taken": func(r *testnode.Rig) { r.MustAdmit("quick", twoCPUs) },
		"the policies change": func(r *testnode.Rig) {
			r.Setup.Alignment.Policy = topology.PolicyRestricted
			_, err := r.Reconfigure(t.Context(), r.Setup)
			expect.NoError(t, err)
		},
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			r := testnode.Open(t, wideConfig(t))
			plans := 0
			pod, err := admitSlowPod(t.Context(), r, func(n int) {
				plans = n
				if n == 1 {
					change(r)
				}
			})
			expect.NoError(t, errors.Join(err, r.Snapshot().Check()))
			expect.Equal(t, plans, 2)
			expect.Equal(t, pod.CPUs().Len(), 600)
		})
	}
}

func TestASlowPodIsRefusedIfTheNodeKeepsChanging(t *testing.T) {
	r := testnode.Open(t, wideConfig(t))
	_, err := admitSlowPod(t.Context(), r, func(n int) { r.MustAdmit(fmt.Sprint("p", n), twoCPUs) })
	expect.Equal(t, expect.ErrorAs[*berth.Refusal](t, err).Retryable && errors.Is(err, planner.ErrOutOfTime), true)
	r.ExpectPhases("p1:admitted p2:admitted p3:admitted")
}

func TestADeadlineEndsAPlanWithARetryableRefusal(t *testing.T) {
	r := testnode.Open(t, wideConfig(t))
	ctx := &expiringContext{Context: t.Context()}
	_, err := admitSlowPod(ctx, r, func(int) { ctx.expired = true })
	expect.Equal(t, expect.ErrorAs[*berth.Refusal](t, err).Retryable && errors.Is(err, planner.ErrOutOfTime), true)
	expect.Equal(t, errors.Is(err, context.DeadlineExceeded), true)
	r.ExpectPhases("")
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
	r := testnode.Open(t, wideConfig(t))
	ctx, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	_, err := r.View().Fit(ctx, slowPod(), berth.FitQuery{})
	expect.Equal(t, errors.Is(err, context.DeadlineExceeded), true)
}

func TestFitAndAdmitAgreeOnASlowPod(t *testing.T) {
	r := testnode.Open(t, wideConfig(t))
	verdict, err := r.Fit(slowPod(), berth.FitQuery{})
	expect.NoError(t, err)
	grant, err := r.Admit(t.Context(), slowPod())
	expect.NoError(t, err)
	expect.Equal(t, fmt.Sprint(grant.Containers()), fmt.Sprint(verdict.Grant.Containers()))
}

func TestARefusalForLackOfTimeSaysSoAndIsRetryable(t *testing.T) {
	r := testnode.Open(t, testnode.Config(t, topology.Synthetic{Sockets: 1024, CoresPerCache: 4, MemoryPerNode: 32 << 30}))
	refusal := r.MustRefuse("huge", slices.Repeat([]string{"sidecar " + twoCPUs, "init " + twoCPUs, twoCPUs}, 333)...)
	expect.Equal(t, refusal.Retryable && errors.Is(refusal, planner.ErrOutOfTime), true)
	expect.Mentions(t, refusal, "time")
}

func TestASlowPlanThatTakesNoCPUHoldsBesideAnEmptySharedPool(t *testing.T) {
	r := testnode.Open(t, strictConfig(t))
	r.MustAdmit("a", "cpu=9 memory=1Gi")
	r.MustAdmit("web", "burstable cpu=1")
	r.Stop()
	r = testnode.Open(t, r.Setup)
	view := placement.View(*r.View())
	expect.Equal(t, view.StillHolds(r.Snapshot().Pod("a").Clone())(view), true)
}

func TestASlowResizeThatFitsDisplacesNothing(t *testing.T) {
	r := testnode.Open(t, testnode.Config(t, topology.Synthetic{Sockets: 2, CoresPerCache: 256, MemoryPerNode: 512 << 30}))
	containers := slices.Repeat([]string{"cpu=1 memory=1Gi"}, 200)
	r.MustAdmit("a", containers...)
	r.Observe(func(e ledger.Event) {
		if e.Kind == ledger.PodDisplaced {
			t.Errorf("the pod was displaced: %v", e.Err)
		}
	})
	containers[0] = twoCPUs
	grant, err := r.ForceResize(t.Context(), testpod.New("a", containers...))
	expect.NoError(t, err)
	expect.Equal(t, grant.Container("c0").CPUs.Size(), 2)
}
