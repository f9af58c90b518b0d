package enforce

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/state"
)

// Clear waits until no container that belongs elsewhere can be on the CPUs that a pod holds. It
// returns those that still may be when the time is up, or when ctx ends.
func (e *Enforcer) Clear(ctx context.Context, pod types.UID, container string, timeout time.Duration) []state.RunningContainer {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	e.hurry()
	for {
		changed, learnt := e.store.Changed(), e.learnt.Next()
		intruders := e.intruders(pod, container)
		if len(intruders) == 0 || ctx.Err() != nil {
			return intruders
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-learnt:
		}
	}
}

// hurry cuts the pauses between tries short.
func (e *Enforcer) hurry() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.containers {
		c.retry = time.Time{}
	}
	e.learnt.Raise()
}

// intruders include a container whose start is awaited: it was given a cpuset that is out of date.
func (e *Enforcer) intruders(uid types.UID, container string) (intruders []state.RunningContainer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.store.Snapshot()
	owner := s.Pod(uid)
	if owner == nil {
		return nil
	}
	own, _ := s.Limits(owner, container)
	cpus := own.CPUs.Intersect(owner.CPUs())
	if cpus.IsEmpty() {
		return nil
	}
	for _, pod := range s.Pods() {
		for _, run := range pod.Runs() {
			if belongs, _ := s.Limits(pod, run.Name); belongs.CPUs.Intersects(cpus) {
				continue
			}
			if at := e.whereIs(run); at == nil || at.CPUs.IsEmpty() || at.CPUs.Intersects(cpus) {
				intruders = append(intruders, run.RunningContainer)
			}
		}
	}
	return intruders
}
