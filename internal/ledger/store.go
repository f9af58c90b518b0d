package ledger

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/berth/berth/checkpoint"
	"github.com/berth/berth/internal/broadcast"
)

// ErrClosed is returned by every change after Close.
var ErrClosed = errors.New("closed")

// Config says where a Store lives, and what it may give out.
type Config struct {
	Dir         string
	Allocatable Allocatable
	FS          checkpoint.FS      // default: the real one
	Clock       clock.PassiveClock // default: the real one
	// Seed, if set, gives a folder that has never had a checkpoint its first state. It returns notes on
	// what it could not read.
	Seed func(*Tx) (damage []string)
}

// Store is the ledger. It is safe for concurrent use: changes hold its write lock, and reads never wait.
type Store struct {
	clock    clock.PassiveClock
	current  atomic.Pointer[Snapshot]
	changed  broadcast.Signal
	observer atomic.Pointer[func(Event)]
	recovery Recovery
	log      *checkpoint.Log // only for Stage

	// writer holds a token during each change. It is a channel so that a wait can be given up.
	writer  chan struct{}
	journal *journal // nil once closed
	tx      Tx       // used again for each change
	change  Change   // likewise

	mu       sync.Mutex
	cleanups []func(*Tx)
}

// Open locks the folder and loads the pods stored there, as Active. They may hold what is no longer
// allocatable, which is for the caller to mend. Damage is no error: see Recovery.
func Open(ctx context.Context, config Config) (*Store, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s := &Store{clock: config.Clock, writer: make(chan struct{}, 1)}
	if s.clock == nil {
		s.clock = clock.RealClock{}
	}
	first := &Tx{Snapshot: &Snapshot{revision: 1, allocatable: config.Allocatable}, clock: s.clock}
	var err error
	if s.journal, s.recovery, err = openJournal(klog.FromContext(ctx), config, first); err != nil {
		return nil, err
	}
	s.log = s.journal.log
	s.current.Store(first.Snapshot)
	return s, nil
}

// Snapshot returns the present state. After Close it returns the last.
func (s *Store) Snapshot() *Snapshot { return s.current.Load() }

// Recovery returns what was wrong with the state that Open found.
func (s *Store) Recovery() Recovery { return s.recovery }

// Changed returns a channel that is closed at the next change. Take it before the snapshot.
func (s *Store) Changed() <-chan struct{} { return s.changed.Next() }

// Update runs change in a transaction, and publishes the result. If change returns an error, or a
// grant cannot be written, nothing has changed. Once change has begun, ctx no longer matters.
func (s *Store) Update(ctx context.Context, change func(*Tx) error) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.unlock()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	s.runCleanups()
	return s.apply(change)
}

// CleanUp runs a change that must not be skipped, and that grants nothing. If ctx ends while another
// change holds the write lock, CleanUp returns, and the change is made before that lock is released.
func (s *Store) CleanUp(ctx context.Context, change func(*Tx)) {
	s.mu.Lock()
	s.cleanups = append(s.cleanups, change)
	s.mu.Unlock()
	if s.lock(ctx) == nil {
		s.unlock()
	}
}

// Mend writes the checkpoint again if a write has failed, or its files have been deleted. Each grant, sweep
// and Close does that too, so calling it often only narrows the time in which a crash would find it wrong.
func (s *Store) Mend(ctx context.Context) {
	if s.lock(ctx) != nil {
		return
	}
	defer s.unlock()
	if s.journal != nil {
		s.journal.mend(s.Snapshot())
	}
}

// Close waits for a change in progress, syncs, and unlocks the folder.
func (s *Store) Close() error {
	s.writer <- struct{}{}
	defer s.unlock()
	s.runCleanups()
	if s.journal == nil {
		return nil
	}
	err := s.journal.close(s.Snapshot())
	s.journal = nil
	return err
}

func (s *Store) apply(change func(*Tx) error) error {
	if s.journal == nil {
		return ErrClosed
	}
	before := s.Snapshot()
	tx := &s.tx
	*tx = Tx{Snapshot: new(*before), clock: s.clock, stored: tx.stored[:0]}
	tx.revision++
	if err := change(tx); err != nil || !tx.changed {
		return err
	}
	tx.leaveClaims()
	tx.withdrawDropped()
	began := time.Now()
	err := s.journal.commit(before, tx)
	if tx.grants || tx.flush {
		s.Emit(Event{Kind: CommitEnded, Duration: time.Since(began), Err: err})
	}
	if err != nil {
		return fmt.Errorf("write the checkpoint: %w", err)
	}
	if len(tx.stored) > 0 {
		s.change = Change{Before: before, After: tx.Snapshot, Pods: tx.stored}
		s.Emit(Event{Kind: PodsChanged, Change: &s.change})
	}
	s.current.Store(tx.Snapshot)
	s.changed.Raise()
	return nil
}

func (s *Store) tryLock() bool {
	select {
	case s.writer <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s *Store) lock(ctx context.Context) error {
	if s.tryLock() {
		return nil
	}
	select {
	case s.writer <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// unlock looks again after it has let go, since a cleanup queued just then found the lock taken.
func (s *Store) unlock() {
	for {
		s.runCleanups()
		<-s.writer
		s.mu.Lock()
		idle := len(s.cleanups) == 0
		s.mu.Unlock()
		if idle || !s.tryLock() {
			return
		}
	}
}

func (s *Store) runCleanups() {
	s.mu.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mu.Unlock()
	for _, cleanup := range cleanups {
		// Without a grant, the only failure is a closed store, where there is nothing left to clean.
		_ = s.apply(func(tx *Tx) error { cleanup(tx); return nil })
	}
}
