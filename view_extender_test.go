package berth_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
)

// contested has four pods of 4 CPUs or less, two on each node, and one that is protected.
func contested(t *testing.T) (r *testnode.Rig, preempt func(context.Context, ...berth.Extender) (berth.Eviction, error)) {
	t.Helper()
	r = testnode.Open(t, testnode.SmallConfig(t))
	for _, pod := range []*v1.Pod{ranked("a", 1, "cpu=4 memory=1Gi"), ranked("vip", 9, twoCPUs), ranked("b", 1, "cpu=4 memory=1Gi"), ranked("c", 2, "cpu=4 memory=1Gi"), ranked("idle", 1, "burstable")} {
		_, err := r.Admit(t.Context(), pod)
		expect.NoError(t, err)
	}
	return r, func(ctx context.Context, extenders ...berth.Extender) (berth.Eviction, error) {
		return r.Preempt(ctx, ranked("new", 5, "cpu=4 memory=1Gi"), berth.PreemptQuery{Extenders: extenders})
	}
}

type review = func(context.Context, *v1.Pod, []berth.Eviction) ([]berth.Eviction, error)

func answering(victims ...[]types.UID) review {
	return func(context.Context, *v1.Pod, []berth.Eviction) (answer []berth.Eviction, _ error) {
		for _, list := range victims {
			answer = append(answer, berth.Eviction{Victims: list})
		}
		return answer, nil
	}
}

func TestExtendersFilterAndAmendInTurn(t *testing.T) {
	_, preempt := contested(t)
	var shown []string
	skipFirst := berth.Extender{Review: func(_ context.Context, _ *v1.Pod, evictions []berth.Eviction) ([]berth.Eviction, error) {
		shown = append(shown, fmt.Sprint(evictions))
		slices.Reverse(evictions)
		return evictions[:len(evictions)-1], nil
	}}
	got, err := preempt(t.Context(), skipFirst, skipFirst)
	if expect.NoError(t, err); fmt.Sprint(got.Victims, shown) != "[c] [[{[b] 0 1} {[a] 0 0} {[c] 0 1}] [{[a] 0 0} {[c] 0 1}]]" {
		t.Errorf("got %v after %v", got, shown)
	}
	got, err = preempt(t.Context(), berth.Extender{Review: answering([]types.UID{"idle", "a", "a"})})
	if expect.NoError(t, err); fmt.Sprint(got) != "{[a idle] 0 0}" {
		t.Errorf("got %v", got)
	}
	if _, err = preempt(t.Context(), berth.Extender{Name: "veto", Review: answering()}); !strings.Contains(expect.ErrorAs[*berth.Refusal](t, err).Error(), `"veto" rejects`) {
		t.Errorf("got %v", err)
	}
}

func TestEachBadAnswerOfAnExtender(t *testing.T) {
	r, preempt := contested(t)
	before := r.Snapshot()
	for want, bad := range map[string]review{
		"eviction 1 has no victims": answering([]types.UID{"a"}, nil),
		"eviction 0 has no victims": answering([]types.UID{}),
		`"stranger" is unknown`:     answering([]types.UID{"a", "stranger"}),
		"default/vip is protected":  answering([]types.UID{"a", "vip"}),
		"do not make room":          answering([]types.UID{"idle"}),
		"beyond the limit":          answering(make([][]types.UID, 2000)...),
		"nil pointer":               nil,
		"it panicked: oops": func(_ context.Context, _ *v1.Pod, evictions []berth.Eviction) ([]berth.Eviction, error) {
			evictions[0].Victims[0] = "vip"
			panic("oops")
		},
		"ended its goroutine": func(context.Context, *v1.Pod, []berth.Eviction) ([]berth.Eviction, error) {
			runtime.Goexit()
			return nil, nil
		},
		"out of order": func(context.Context, *v1.Pod, []berth.Eviction) ([]berth.Eviction, error) {
			return nil, errors.New("out of order")
		},
		"no answer within": func(_ context.Context, _ *v1.Pod, evictions []berth.Eviction) ([]berth.Eviction, error) {
			<-t.Context().Done()
			return evictions, nil
		},
	} {
		extender := berth.Extender{Name: "shady", Review: bad, Timeout: expect.WaitBudget}
		if strings.HasPrefix(want, "no answer") {
			extender.Timeout = time.Millisecond
		}
		_, err := preempt(t.Context(), extender)
		if failure, ok := errors.AsType[*berth.ExtenderError](err); !ok || failure.Extender != "shady" || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		var log strings.Builder
		extender.Ignorable = true
		got, err := preempt(klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&log)))), extender)
		if err != nil || fmt.Sprint(got.Victims) != "[b]" || !strings.Contains(log.String(), `extender="shady"`) {
			t.Errorf("%s, ignorable: got %v, %v and the log %q", want, got, err, &log)
		}
	}
	if r.Snapshot() != before {
		t.Error("Preempt changed the state")
	}
}
