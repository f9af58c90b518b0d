package ledger

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Event is something worth counting, which a snapshot does not show.
type Event struct {
	Kind EventKind
	// Pod is what an admission granted, or if it failed, what it asked for.
	Pod *Pod
	// Peer is a device plugin's resource or a DRA driver's name, and Method what was called.
	Peer, Method string
	Duration     time.Duration
	Err          error
	Change       *Change
}

// Change is a transaction that is about to be published. It is valid only during the call that gets it.
type Change struct {
	Before, After *Snapshot
	// Pods may have come, gone, or changed in what they hold. One can be named twice.
	Pods []types.UID
}

// EventKind says which of an Event's fields are set. More kinds may be added.
type EventKind int

// The kinds of event.
const (
	AdmissionEnded   EventKind = iota + 1 // Pod, Duration, Err
	PodDisplaced                          // Pod, Err; ahead of its PodsChanged
	CommitEnded                           // Duration, Err; of a synced write to the checkpoint
	PluginRegistered                      // Peer
	PluginCalled                          // Peer, Method, Duration, Err
	DriverCalled                          // Peer, Method, Duration, Err
	DriverSkipped                         // Peer, Method
	ClaimsHandled                         // Method, Duration, Err; of preparing or unpreparing a pod's claims
	PodsChanged                           // Change
	ResizeRefused                         // Pod, Err
)

// Observe has each later event passed to observe, beside any earlier observers. That can happen within
// a transaction and from several goroutines, so it must be quick, and change nothing.
func (s *Store) Observe(observe func(Event)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := observe
	if earlier := s.observer.Load(); earlier != nil {
		next = func(e Event) { (*earlier)(e); observe(e) }
	}
	s.observer.Store(&next)
}

// Emit passes an event to the observers.
func (s *Store) Emit(event Event) {
	if observe := s.observer.Load(); observe != nil {
		(*observe)(event)
	}
}
