package history

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/planner"
)

const (
	// repeatInterval keeps a pod that is refused again and again from pushing all else out.
	repeatInterval = 10 * time.Minute
	// devicesInterval does the same for a device that keeps failing and recovering.
	devicesInterval = time.Minute
)

// A writer turns entries into records. Only Run's goroutine uses it.
type writer struct {
	files   files
	started bool
	// gap, if set, is why records have been lost.
	gap string
	// base is the view in the last state. It is nil if another is due.
	base     *planner.View
	baseTime time.Time
	// ahead is the revision from which views have all the changes that have been written.
	ahead    uint64
	refusals map[types.UID]Record
}

func newWriter(config Config) *writer {
	return &writer{files: files{dir: config.Dir, maxBytes: config.MaxBytes}, refusals: map[types.UID]Record{}}
}

func (w *writer) close() { w.files.close() }

// write is given the entries, how many later ones have been dropped, and the node as it is now.
func (w *writer) write(entries []entry, dropped int, now entry) error {
	maps.DeleteFunc(w.refusals, func(_ types.UID, r Record) bool { return now.time.Sub(r.Time) >= repeatInterval })
	if w.files.areGone() {
		w.lose("its folder was deleted")
	}
	err := w.writeAll(entries, dropped, now)
	if err == nil {
		err = w.files.flush()
	}
	if err != nil {
		w.lose(err.Error())
	}
	return err
}

func (w *writer) lose(cause string) {
	w.files.close()
	w.gap = cause
	w.base = nil
}

func (w *writer) writeAll(entries []entry, dropped int, now entry) error {
	for _, e := range entries {
		records := w.recordsOf(e)
		if len(records) == 0 && w.started {
			continue
		}
		if err := w.writeEntry(e, records); err != nil {
			return err
		}
	}
	if dropped > 0 {
		w.gap = fmt.Sprintf("%d changes came faster than the disk took them", dropped)
		w.base = nil
	}
	isUrgent := w.base == nil || !samePolicies(w.base, now.view)
	mayRepeat := len(entries) > 0 || now.time.Sub(w.baseTime) >= devicesInterval
	isDue := isUrgent || mayRepeat && !sameDevices(w.base, now.view)
	if !isDue || now.view.Snapshot().Revision() < w.ahead {
		return nil
	}
	return w.writeEntry(now, nil)
}

// writeEntry has a state come first where a reader would need one: in a new file, and after what no record tells.
func (w *writer) writeEntry(e entry, records []Record) error {
	lines := make([][]byte, len(records))
	size := 0
	needsState := false
	for i, record := range records {
		record.Time = e.time
		var isWhole bool
		lines[i], isWhole = w.encodeChange(record)
		needsState = needsState || !isWhole && e.refusal == nil
		size += len(lines[i])
	}
	// A refusal can be made between a change and its publication, and then has the view from before that.
	isCurrent := e.view.Snapshot().Revision() >= w.ahead
	isStale := w.base == nil || !samePolicies(w.base, e.view) || !sameDevices(w.base, e.view)
	if isCurrent && (isStale || !w.files.hasRoom(size)) {
		if err := w.writeState(e, size); err != nil {
			return err
		}
	}
	if e.changes != nil && w.started {
		w.ahead = max(w.ahead, e.view.Snapshot().Revision()+1)
	}
	w.started = true
	for _, line := range lines {
		if !w.files.hasRoom(len(line)) {
			w.base = nil // the next file will not start with a state
		}
		if err := w.files.append(line); err != nil {
			return err
		}
	}
	if needsState {
		w.base = nil
	}
	return nil
}

// writeState starts a new file unless there is room for so many further bytes too.
func (w *writer) writeState(e entry, following int) error {
	var lines []byte
	if w.gap != "" {
		lines = encode(Record{Time: e.time, Kind: Gap, Message: w.gap})
	}
	if !w.started {
		lines = append(lines, encode(Record{Time: e.time, Kind: Start})...)
	}
	// In base64, that is less than half a file. A view that does not fit even when abridged is left out.
	view, _ := e.view.EncodeWithin(int(w.files.fileBytes() * 3 / 8))
	lines = append(lines, encode(Record{Time: e.time, Kind: State, View: view})...)
	if !w.files.hasRoom(len(lines) + following) {
		if err := w.files.next(); err != nil {
			return err
		}
	}
	w.gap = ""
	w.base = e.view
	w.baseTime = e.time
	return w.files.append(lines)
}

// encodeChange keeps a line to an eighth of a file, so that no pod can push all others out. A reader of a line
// that is not whole needs a state after it.
func (w *writer) encodeChange(record Record) (line []byte, isWhole bool) {
	room := int(w.files.fileBytes() / 8)
	if line = encode(record); len(line) <= room {
		return line, true
	}
	record.Pod = ledger.Summary(record.Pod)
	if record.Before != nil {
		record.Before = ledger.Summary(record.Before)
	}
	if line = encode(record); len(line) <= 4*room || record.Pod.HoldsNothing() {
		return line, false
	}
	message := fmt.Sprintf("the %s of pod %v is too large to record", record.Kind, record.Pod)
	return encode(Record{Time: record.Time, Kind: Gap, Message: message}), false
}

func encode(record Record) []byte {
	record.Message = clip.Text(record.Message, clip.MaxMessage)
	line, _ := json.Marshal(&record) // it fails only after the year 9999, and a reader takes an empty line for a gap
	return append(line, '\n')
}

func (w *writer) recordsOf(e entry) (records []Record) {
	if e.refusal != nil {
		known := e.view.Snapshot().Pod(e.refusal.Pod.UID)
		isPlaced := known != nil && known.Phase() != ledger.Admitting && known.Standing() == ledger.StandingAdmitted
		if isPlaced && e.refusal.Kind == ledger.AdmissionEnded {
			return nil // it keeps what it has, whatever that call was told
		}
		record := refusalOf(e)
		earlier, isRepeated := w.refusals[record.Pod.UID]
		if isRepeated && earlier.Message == record.Message && e.time.Sub(earlier.Time) < repeatInterval {
			return nil
		}
		if len(w.refusals) < maxQueue {
			w.refusals[record.Pod.UID] = Record{Time: e.time, Message: record.Message}
		}
		return []Record{record}
	}
	for _, c := range e.changes {
		record, matters := recordOf(c.before, c.after)
		if c.cause != nil && c.after != nil {
			record.Kind = Displacement
			record.Message = c.cause.Error()
		}
		if matters || c.cause != nil {
			records = append(records, record)
			delete(w.refusals, record.Pod.UID)
		}
	}
	// One transaction can hand a pod's CPUs to another.
	isRelease := func(r Record) bool { return r.Kind == Release }
	isOther := func(r Record) bool { return r.Kind != Release }
	return append(slices.DeleteFunc(slices.Clone(records), isOther), slices.DeleteFunc(records, isRelease)...)
}

func refusalOf(e entry) Record {
	request := e.refusal.Pod
	record := Record{
		Kind:       Refusal,
		NamedClass: fmt.Sprintf("%.100s", request.NamedClass),
		Message:    clip.Text(e.refusal.Err.Error(), clip.MaxMessage),
	}
	if e.refusal.Kind == ledger.ResizeRefused {
		record.Kind = ResizeRefusal
	}
	// Its class can make a demand of a fraction.
	if classified, err := placement.View(*e.view).WithShares(request); err == nil {
		request = classified
	}
	record.Pod = ledger.ForExport(request)
	if refusal, ok := errors.AsType[*ledger.Refusal](e.refusal.Err); ok {
		record.Reason = refusal.Reason
		record.Retryable = refusal.Retryable
		record.Pod.HintOutcome = refusal.Hint
	}
	return record
}

func samePolicies(a, b *planner.View) bool {
	return placement.View(*a).Planner() == placement.View(*b).Planner()
}

func sameDevices(a, b *planner.View) bool {
	same := func(x, y ledger.DevicePool) bool { return x.Inventory == y.Inventory }
	return slices.EqualFunc(a.Snapshot().Usage().Devices, b.Snapshot().Usage().Devices, same)
}
