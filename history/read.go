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

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
)

// ErrUnknown is for a moment before the oldest record, or in a gap.
var ErrUnknown = errors.New("the history does not reach that time, or has a gap there")

// Moment is the node between two records.
type Moment struct {
	base      *planner.View // nil if it is not known
	pods      map[types.UID]*state.Pod
	lastOrder uint64
}

// Walk calls visit with each record, oldest first, and with the node just before it, until visit returns false.
// It returns the node where it has stopped. A line that cannot be read comes as a gap. It is safe beside a Recorder.
func Walk(dir string, visit func(Record, *Moment) (goOn bool)) (*Moment, error) {
	numbers, err := listFiles(dir)
	if err != nil {
		return nil, err
	}
	m := &Moment{}
	var last Record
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
				record = Record{Time: last.Time, Kind: Gap, Message: "a line of " + pathOf(dir, number) + " is damaged"}
			}
			if !visit(record, m) {
				return m, nil
			}
			m.apply(record)
			last = record
		}
	}
	return m, nil
}

func parse(line []byte) (record Record, readable bool) {
	if json.Unmarshal(line, &record) != nil || record.Time.IsZero() {
		return record, false
	}
	needsPod := slices.Contains(
		[]Kind{Grant, Release, Resize, Displacement, Change, Refusal, ResizeRefusal}, record.Kind,
	)
	return record, record.Pod != nil || !needsPod
}

func (m *Moment) apply(record Record) {
	switch record.Kind {
	case Gap:
		*m = Moment{}
	case State:
		m.reset(record.View)
	case Release:
		delete(m.pods, record.Pod.UID)
	case Grant, Resize, Displacement, Change:
		if m.base != nil {
			m.put(record.Pod)
		}
	default:
	}
}

func (m *Moment) reset(encoded []byte) {
	view, err := planner.Decode(encoded)
	if err != nil {
		*m = Moment{}
		return
	}
	*m = Moment{base: view, pods: map[types.UID]*state.Pod{}}
	for _, pod := range view.Snapshot().Pods() {
		if pod.Phase() != state.Admitting {
			m.put(pod)
		}
	}
}

// put numbers the pods afresh, since a view keeps only their order.
func (m *Moment) put(pod *state.Pod) {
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
	return slices.SortedFunc(maps.Values(m.pods), func(a, b *state.Pod) int { return cmp.Compare(a.Order, b.Order) })
}

// View returns the node, with every pod as active, or [ErrUnknown].
func (m *Moment) View() (*planner.View, error) {
	if m.base == nil {
		return nil, ErrUnknown
	}
	var parts state.Parts
	for _, pool := range m.base.Snapshot().Usage().Devices {
		parts.Inventories = append(parts.Inventories, pool.Inventory)
	}
	for _, pod := range m.Pods() {
		parts.Pods = append(parts.Pods, pod.Clone())
		parts.Presences = append(parts.Presences, state.Presence{Phase: state.Active})
	}
	view, err := m.base.Assemble(parts)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnknown, err)
	}
	return view, nil
}
