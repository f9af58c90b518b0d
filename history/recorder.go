package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
)

const (
	defaultMaxBytes = 16 << 20
	minBytes        = 256 << 10
	// writePause has a burst of changes cost one write. It is what a killed process loses.
	writePause = 100 * time.Millisecond
	// idleInterval is how soon a change of the machine, the policies or the devices is noticed on an idle node.
	idleInterval = time.Second
	// maxQueue bounds the memory that a slow disk can tie up.
	maxQueue = 8192
)

// Source is what a Recorder follows. A berth.Node is one.
type Source interface {
	View() *planner.View
	Observe(func(ledger.Event))
}

// Config says where history goes.
type Config struct {
	// Dir is created if need be. While one Recorder writes there, another waits.
	Dir string
	// MaxBytes bounds all its files together. The oldest go first. The default is 16 MiB, and the least 256 KiB.
	MaxBytes int64
	Clock    clock.PassiveClock // default: the real one
}

// Recorder writes the history of one node.
type Recorder struct {
	source Source
	clock  clock.PassiveClock
	writer *writer
	due    chan struct{}

	mu      sync.Mutex
	queue   []entry
	dropped int
	// causes are those of the displacements in the transaction under way.
	causes map[types.UID]error
}

// An entry is one transaction, or one refusal. All the work on it is left to the writer.
type entry struct {
	time time.Time
	// view is the node just before.
	view    *planner.View
	changes []change
	refusal *ledger.Event
}

type change struct {
	before, after *ledger.Pod
	cause         error
}

// NewRecorder starts taking note of the source's changes. It writes nothing until it is run.
func NewRecorder(source Source, config Config) (*Recorder, error) {
	config.MaxBytes = cmp.Or(config.MaxBytes, defaultMaxBytes)
	if config.Dir == "" || config.MaxBytes < minBytes {
		return nil, fmt.Errorf("history needs a folder, and at least %d KiB", minBytes>>10)
	}
	r := &Recorder{source: source, clock: config.Clock, writer: newWriter(config), due: make(chan struct{}, 1)}
	if r.clock == nil {
		r.clock = clock.RealClock{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	source.Observe(r.observe)
	r.queue = []entry{r.first()}
	return r, nil
}

// first has the pods that were displaced before anybody could observe that.
func (r *Recorder) first() entry {
	e := entry{time: r.clock.Now(), view: r.source.View()}
	node, isNode := r.source.(*berth.Node)
	if !isNode {
		return e
	}
	for _, displaced := range node.Report().Displaced {
		if pod := e.view.Snapshot().Pod(displaced.UID); pod != nil {
			e.changes = append(e.changes, change{after: pod, cause: errors.New(displaced.Cause)})
		}
	}
	return e
}

func (r *Recorder) observe(e ledger.Event) {
	switch e.Kind {
	case ledger.PodDisplaced:
		r.noteCause(e.Pod.UID, e.Err)
	case ledger.PodsChanged:
		r.noteChange(e.Change)
	case ledger.AdmissionEnded, ledger.ResizeRefused:
		if e.Err != nil {
			r.add(entry{refusal: new(e)})
		}
	default:
	}
}

func (r *Recorder) noteCause(uid types.UID, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.causes == nil {
		r.causes = map[types.UID]error{}
	}
	r.causes[uid] = cause
}

func (r *Recorder) noteChange(c *ledger.Change) {
	r.mu.Lock()
	causes := r.causes
	r.causes = nil
	r.mu.Unlock()
	uids := c.Pods
	if len(uids) > 1 {
		uids = slices.Compact(slices.Sorted(slices.Values(uids)))
	}
	var changes []change
	for _, uid := range uids {
		before, after := granted(c.Before, uid), granted(c.After, uid)
		if before != after {
			changes = append(changes, change{before, after, causes[uid]})
		}
	}
	r.add(entry{changes: changes})
}

func granted(s *ledger.Snapshot, uid types.UID) *ledger.Pod {
	if pod := s.Pod(uid); pod != nil && pod.Phase() != ledger.Admitting {
		return pod
	}
	return nil
}

func (r *Recorder) add(e entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) == maxQueue {
		r.dropped++
		return
	}
	e.time = r.clock.Now()
	e.view = r.source.View()
	r.queue = append(r.queue, e)
	if len(r.queue) == 1 {
		select {
		case r.due <- struct{}{}:
		default:
		}
	}
}

// Run writes until ctx ends, and then what is left. A failure is logged, and leaves a gap.
func (r *Recorder) Run(ctx context.Context) {
	defer r.writer.close()
	failing := false
	for {
		last := ctx.Err() != nil
		err := r.flush()
		if err != nil && !failing {
			klog.FromContext(ctx).Error(err, "Cannot write the history; pods are not affected")
		}
		failing = err != nil
		if last {
			return
		}
		r.awaitChanges(ctx)
	}
}

func (r *Recorder) awaitChanges(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(idleInterval):
	case <-r.due:
		select {
		case <-ctx.Done():
		case <-time.After(writePause):
		}
	}
}

func (r *Recorder) flush() error {
	r.mu.Lock()
	// A change is queued before it is published, so this view has none that is not in the queue.
	now := entry{time: r.clock.Now(), view: r.source.View()}
	queue, dropped := r.queue, r.dropped
	r.queue = nil
	r.dropped = 0
	r.mu.Unlock()
	return r.writer.write(queue, dropped, now)
}
