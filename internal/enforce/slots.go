package enforce

import "time"

const (
	// minSlots spares the runtime when the shared pool changes under hundreds of containers.
	minSlots = 16
	// stallTime is how long all slots may be taken with no call ending, before those calls count as hung.
	stallTime = 500 * time.Millisecond
)

// slots limits the calls under way, so that hung ones starve nobody. They give up their slots, and
// there are as many slots as hung calls. So the queue gets past N hung containers in log N stalls,
// while a runtime that keeps answering gets minSlots calls at a time.
type slots struct {
	taken, hung int
	stalls      int
	progress    time.Time // when a slot was last taken or freed
}

// A slot knows how many stalls there had been when it was taken.
type slot struct{ stalls int }

func (s *slots) isFull() bool { return s.taken >= max(minSlots, s.hung) }

func (s *slots) untilStalled() time.Duration { return stallTime - time.Since(s.progress) }

// hasRoom reports whether a slot can be taken. After a stall, it makes room.
func (s *slots) hasRoom() bool {
	if s.isFull() && s.untilStalled() <= 0 {
		s.hung += s.taken
		s.taken = 0
		s.stalls++
	}
	return !s.isFull()
}

func (s *slots) take() slot {
	s.taken++
	s.progress = time.Now()
	return slot{stalls: s.stalls}
}

func (s *slots) free(taken slot) {
	if taken.stalls != s.stalls {
		s.hung--
		return
	}
	s.taken--
	s.progress = time.Now()
}
