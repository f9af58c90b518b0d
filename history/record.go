// Package history keeps a bounded record of what a node has granted, released and refused, and reads it.
//
// History is no part of the ledger. It is written in the background and never synced, so a crash, a full disk or
// its deletion costs nothing but history. It is a folder of numbered files, with one [Record] on each line.
// Each file starts with the node's whole view, so that the oldest can be dropped.
package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/state"
)

// Folder is the name of the history in a host's state folder.
const Folder = "history"

// Kind says what a record is about. More kinds may be added.
type Kind string

// The kinds of record.
const (
	Grant         Kind = "grant"
	Release       Kind = "release"
	Resize        Kind = "resize"
	Displacement  Kind = "displacement"
	Change        Kind = "change" // any other, such as late devices, or a pod that is pinned again
	Refusal       Kind = "refusal"
	ResizeRefusal Kind = "resize-refusal"

	Start Kind = "start" // of a process
	Gap   Kind = "gap"   // records have been lost here
	State Kind = "state" // the whole node
)

// Record is one event. The JSON names are the format of the files.
type Record struct {
	Time time.Time `json:"time"`
	Kind Kind      `json:"kind"`
	// Pod is as it is afterwards, or as it was until its release, or what a refused one asked for. It has no
	// plugin's reply, and of a very large pod only the sum of what that holds.
	// Before is set for a resize, a displacement or a change.
	Pod    *state.Pod `json:"pod,omitempty"`
	Before *state.Pod `json:"before,omitempty"`
	// NamedClass is the annotation of a refused pod.
	NamedClass string `json:"namedClass,omitempty"`
	// Message is the cause of a refusal, a displacement or a gap.
	Message   string       `json:"message,omitempty"`
	Reason    state.Reason `json:"reason,omitempty"`
	Retryable bool         `json:"retryable,omitempty"`
	// View is for planner.Decode. A state lacks it if it is too large.
	View []byte `json:"view,omitempty"`
}

// recordOf describes a change to a pod that is there before it, or after it, or both. It returns false if no
// place and no demand has changed.
func recordOf(before, after *ledger.Pod) (Record, bool) {
	switch {
	case after == nil:
		return Record{Kind: Release, Pod: ledger.ForExport(before)}, true
	case before == nil || before.IsTrackedOnly() && !after.IsTrackedOnly():
		return Record{Kind: Grant, Pod: ledger.ForExport(after)}, true
	case before.HoldsNothing() && !before.Unpinned && !after.HoldsNothing() && before.SameDemands(after):
		// The observer has seen it in mid-admission, or a new policy has pinned it.
		return Record{Kind: Grant, Pod: ledger.ForExport(after)}, true
	}
	record := Record{Kind: Change, Pod: ledger.ForExport(after), Before: ledger.ForExport(before)}
	if !before.Partial && !before.SameDemands(after) {
		record.Kind = Resize
		return record, true
	}
	hasMoved := !slices.EqualFunc(before.Assignments(), after.Assignments(), samePlace)
	return record, hasMoved || before.String() != after.String()
}

// holdsTheSame compares sums, since a record may have a whole pod where a state has its summary. Nil holds nothing.
func holdsTheSame(a, b *ledger.Pod) bool {
	if a == nil || b == nil {
		return cmp.Or(a, b).HoldsNothing()
	}
	same := func(x, y ledger.Container) bool {
		return samePlace(&x.Assignment, &y.Assignment) && x.Demand.Equal(y.Demand)
	}
	return slices.EqualFunc(ledger.Sum(a, ledger.SummaryDevices), ledger.Sum(b, ledger.SummaryDevices), same)
}

func samePlace(a, b *ledger.Assignment) bool {
	sameDevices := func(x, y ledger.DeviceGrant) bool {
		return x.Resource == y.Resource && slices.Equal(x.IDs(), y.IDs())
	}
	sameShare := func(x, y ledger.Share) bool { return slices.Equal(x.Memory, y.Memory) }
	sameLeaving := a.Leaving.CPUs.Equal(b.Leaving.CPUs) && slices.Equal(a.Leaving.Memory, b.Leaving.Memory)
	sameMemory := a.Mems.Equal(b.Mems) && slices.EqualFunc(a.Shares, b.Shares, sameShare)
	return a.CPUs.Equal(b.CPUs) && sameMemory && sameLeaving && slices.EqualFunc(a.Devices, b.Devices, sameDevices)
}
