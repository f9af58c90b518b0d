// Package broadcast wakes all who wait for a change.
package broadcast

import "sync/atomic"

// Signal costs next to nothing while nobody waits. The zero value is ready.
type Signal struct{ waited atomic.Pointer[chan struct{}] }

// Next returns a channel that the next Raise closes. Take it before looking at what may change.
func (s *Signal) Next() <-chan struct{} {
	for {
		if waited := s.waited.Load(); waited != nil {
			return *waited
		}
		s.waited.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

// Raise follows a change.
func (s *Signal) Raise() {
	if waited := s.waited.Swap(nil); waited != nil {
		close(*waited)
	}
}
