package berth_test

import (
	"context"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
)

func TestPreemptReturnsThePlannersAnswer(t *testing.T) {
	r, preempt := contested(t)
	eviction, err := r.Preempt(t.Context(), ranked("small", 5, "burstable"), berth.PreemptQuery{})
	expect.NoError(t, err)
	expect.Equal(t, len(eviction.Victims), 0)

	_, err = r.Preempt(t.Context(), ranked("lowly", 0, twoCPUs), berth.PreemptQuery{})
	expect.Mentions(t, expect.ErrorAs[*berth.Refusal](t, err), "would not make room")

	query := berth.PreemptQuery{Budgets: []berth.DisruptionBudget{{Pods: []types.UID{"b"}}}}
	eviction, err = r.Preempt(t.Context(), ranked("new", 5, "cpu=4 memory=1Gi"), query)
	expect.NoError(t, err)
	expect.Equal(t, fmt.Sprint(eviction.Victims), "[a]")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = preempt(ctx)
	expect.Equal(t, err, context.Canceled)
}
