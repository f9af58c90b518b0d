package planner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/internal/placement"
)

// defaultExtenderTimeout is the scheduler's too.
const defaultExtenderTimeout = 5 * time.Second

// maxExtenderAnswer bounds the work of checking one answer.
const maxExtenderAnswer = 1024

// Extender has a say in preemption, and is not trusted. Its answer is bad if Review fails, panics or
// is late, or if any eviction has no victims, an unknown or protected one, or does not make room.
type Extender struct {
	Name string
	// Review gets copies of the pod and of the evictions, best first. It returns those that it accepts,
	// amended if it likes; only their Victims are read. None means that nothing may be evicted.
	Review func(ctx context.Context, pod *v1.Pod, evictions []Eviction) ([]Eviction, error)
	// Ignorable has a bad answer logged and dropped. Otherwise Preempt fails with an [*ExtenderError].
	Ignorable bool
	// Timeout defaults to 5 s. A Review that outlasts it is left to finish by itself.
	Timeout time.Duration
}

// ExtenderError is a bad answer from an extender that is not ignorable.
type ExtenderError struct {
	Extender string
	Err      error
}

func (e *ExtenderError) Error() string { return fmt.Sprintf("extender %q: %v", e.Extender, e.Err) }

// Unwrap returns what was wrong.
func (e *ExtenderError) Unwrap() error { return e.Err }

// consult returns the evictions that remain, best first.
func (e Extender) consult(
	ctx context.Context,
	pod *v1.Pod,
	search *placement.Preemption,
	offered []placement.Eviction,
) ([]placement.Eviction, error) {
	copies := make([]Eviction, len(offered))
	for i, eviction := range offered {
		copies[i] = evictionOf(eviction)
	}
	var accepted []placement.Eviction
	answer, err := e.ask(ctx, pod.DeepCopy(), copies)
	if err == nil {
		accepted, err = judge(search, answer)
	}
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err == nil:
		return accepted, nil
	case e.Ignorable:
		klog.FromContext(ctx).Error(err, "Dropping an extender's answer", "extender", e.Name, "pod", klog.KObj(pod))
		return offered, nil
	default:
		return nil, &ExtenderError{Extender: e.Name, Err: clip.Error(err)}
	}
}

func (e Extender) ask(ctx context.Context, pod *v1.Pod, evictions []Eviction) ([]Eviction, error) {
	timeout := cmp.Or(e.Timeout, defaultExtenderTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var answer []Eviction
	done := make(chan error, 1)
	go func() {
		err := errors.New("it ended its goroutine")
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("it panicked: %v", cause)
			}
			done <- err
		}()
		answer, err = e.Review(ctx, pod, evictions)
	}()
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		return nil, fmt.Errorf("no answer within %v: %w", timeout, ctx.Err())
	}
}

func judge(search *placement.Preemption, answer []Eviction) (accepted []placement.Eviction, err error) {
	if len(answer) > maxExtenderAnswer {
		return nil, fmt.Errorf("%d evictions are beyond the limit of %d", len(answer), maxExtenderAnswer)
	}
	for i, eviction := range answer {
		if len(eviction.Victims) == 0 {
			return nil, fmt.Errorf("eviction %d has no victims", i)
		}
		judged, err := search.Judge(eviction.Victims)
		if err != nil {
			return nil, fmt.Errorf("eviction %d: %w", i, err)
		}
		accepted = append(accepted, judged)
	}
	slices.SortFunc(accepted, placement.Eviction.Compare)
	return accepted, nil
}
