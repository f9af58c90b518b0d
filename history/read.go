package history

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
)

// ErrUnknown is for a moment before the oldest record, or in a gap.
var ErrUnknown = errors.New("the history does not reach that time, or has a gap there")

// Moment is the node between two records.
type Moment struct {
	base      *planner.View // nil if it is not known
	pods      map[types.UID]*ledger.Pod
	lastOrder uint64
}

// Walk calls visit with each record, oldest first, and with the node just before it, until visit returns false.
// It returns the node where it has stopped. It is safe beside a Recorder.
//
// A line that cannot be read comes as a gap. What a state shows to have changed unrecorded comes as records too,
// with the state's time. Times are whole milliseconds, and go back if the clock did.
func Walk(dir string, visit func(Record, *Moment) (goOn bool)) (*Moment, error) {
	numbers, err := listFiles(dir)
	if err != nil {
		return nil, err
	}
	w := &walk{moment: &Moment{}, visit: visit}
	for _, number := range numbers {
		text, err := document.ReadFile(pathOf(dir, number))
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // the recorder may have dropped it since
			return nil, err
		}
		for line := range bytes.Lines(text) {
			if !bytes.HasSuffix(line, []byte("\n")) {
				break // it is being written, or a crash has cut it
			}
			record, readable := parse(line)
			if !readable {
				record = Record{Time: w.last, Kind: Gap, Message: "a line of " + pathOf(dir, number) + " is damaged"}
			}
			if !w.take(record) {
				return w.moment, nil
			}
		}
	}
	return w.moment, nil
}

type walk struct {
	moment *Moment
	visit  func(Record, *Moment) bool
	last   time.Time
	// start waits for the state that follows it, since a gap may have to come first.
	start *Record
}

func (w *walk) take(record Record) (goOn bool) {
	w.last = record.Time
	if record.Kind == Start {
		w.start = &record
		return true
	}
	var next *Moment
	var records []Record
	if record.Kind == State {
		next = momentOf(record.View)
		records = w.moment.differences(next, record.Time)
	}
	cameOrWent := func(r Record) bool { return r.Kind == Grant || r.Kind == Release }
	if w.start != nil {
		records = slices.Insert(records, 0, *w.start)
		w.start = nil
	}
	if w.moment.Known() && slices.ContainsFunc(records, cameOrWent) {
		records = slices.Insert(records, 0, Record{Time: record.Time, Kind: Gap, Message: "nothing was recording"})
	}
	for _, r := range append(records, record) {
		if !w.visit(r, w.moment) {
			return false
		}
		w.moment.apply(r)
	}
	if next != nil && next.Known() {
		*w.moment = *next
	}
	return true
}

func parse(line []byte) (record Record, readable bool) {
	if json.Unmarshal(line, &record) != nil || record.Time.IsZero() {
		return record, false
	}
	record.Time = record.Time.Truncate(time.Millisecond)
	needsPod := slices.Contains(
		[]Kind{Grant, Release, Resize, Displacement, Change, Refusal, ResizeRefusal}, record.Kind,
	)
	return record, record.Pod != nil || !needsPod
}

// apply keeps the pods through a gap, so that the next state can be compared with them.
func (m *Moment) apply(record Record) {
	switch record.Kind {
	case Gap, State:
		m.base = nil
	case Release:
		delete(m.pods, record.Pod.UID)
	case Grant, Resize, Displacement, Change:
		if m.pods != nil {
			m.put(record.Pod)
		}
	default:
	}
}

func momentOf(encoded []byte) *Moment {
	view, err := planner.Decode(encoded)
	if err != nil {
		return &Moment{}
	}
	m := &Moment{base: view, pods: map[types.UID]*ledger.Pod{}}
	for _, pod := range view.Snapshot().Pods() {
		if pod.Phase() != ledger.Admitting {
			m.put(pod)
		}
	}
	return m
}

// differences goes by what pods hold. A ledger can lose those that hold nothing in a crash.
func (m *Moment) differences(next *Moment, at time.Time) (records []Record) {
	if m.pods == nil || !next.Known() {
		return nil
	}
	add := func(before, after *ledger.Pod) {
		record, differs := recordOf(before, after)
		if differs && !holdsTheSame(before, after) {
			record.Time = at
			record.Message = "it happened before this time, unrecorded"
			records = append(records, record)
		}
	}
	for _, pod := range m.inOrder() {
		if next.pods[pod.UID] == nil {
			add(pod, nil)
		}
	}
	for _, pod := range next.inOrder() {
		add(m.pods[pod.UID], pod)
	}
	return records
}

// put numbers the pods afresh, since a view keeps only their order.
func (m *Moment) put(pod *ledger.Pod) {
	pod = pod.Clone()
	m.lastOrder++
	pod.Order = m.lastOrder
	if known := m.pods[pod.UID]; known != nil {
		pod.Order = known.Order
	}
	m.pods[pod.UID] = pod
}

// Known is false before the first state, and from a gap to the next state.
func (m *Moment) Known() bool { return m.base != nil }

// Pods returns the pods in the order of their admission, if they are known.
func (m *Moment) Pods() []*state.Pod {
	if !m.Known() {
		return nil
	}
	return m.inOrder()
}

func (m *Moment) inOrder() []*ledger.Pod {
	return slices.SortedFunc(maps.Values(m.pods), func(a, b *ledger.Pod) int { return cmp.Compare(a.Order, b.Order) })
}

// View returns the node, with every pod as active, or [ErrUnknown].
func (m *Moment) View() (*planner.View, error) {
	if m.base == nil {
		return nil, ErrUnknown
	}
	var parts ledger.Parts
	for _, pool := range m.base.Snapshot().Usage().Devices {
		parts.Inventories = append(parts.Inventories, pool.Inventory)
	}
	for _, pod := range m.Pods() {
		parts.Pods = append(parts.Pods, pod.Clone())
		parts.Presences = append(parts.Presences, ledger.Presence{Phase: ledger.Active})
	}
	view, err := m.base.Assemble(parts)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnknown, err)
	}
	return view, nil
}
