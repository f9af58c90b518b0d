package render

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/history"
	"github.com/berth/berth/internal/ledger"
)

// Held is the kind of an event that says only what a pod had at its time.
const Held history.Kind = "held"

// Event is a record of a node's history. The JSON names are the output of berth history.
type Event struct {
	Time      time.Time    `json:"time"`
	Kind      history.Kind `json:"kind"`
	UID       types.UID    `json:"uid,omitempty"`
	Namespace string       `json:"namespace,omitempty"`
	Name      string       `json:"name,omitempty"`
	Class     string       `json:"class,omitempty"`
	// Holds and Before are for the pod as a whole.
	Holds   *Place        `json:"holds,omitempty"`
	Before  *Place        `json:"before,omitempty"`
	Reason  ledger.Reason `json:"reason,omitempty"`
	Message string        `json:"message,omitempty"`

	pod string
}

// EventOf leaves out what is only for reconstructing the node.
func EventOf(r history.Record) Event {
	e := Event{Time: r.Time, Kind: r.Kind, Reason: r.Reason, Message: r.Message}
	if pod := r.Pod; pod != nil {
		e.UID = pod.UID
		e.Namespace = pod.Namespace
		e.Name = pod.Name
		e.Class = pod.ClassName()
		e.pod = pod.String()
	}
	if r.Pod != nil && r.Kind != history.Refusal && r.Kind != history.ResizeRefusal {
		e.Holds = wholePlace(r.Pod)
	}
	if r.Before != nil {
		e.Before = wholePlace(r.Before)
	}
	return e
}

func wholePlace(pod *ledger.Pod) *Place {
	all := ledger.Sum(pod, ledger.MaxDevices)[0].Assignment
	for _, a := range pod.Assignments() {
		all.Mems = all.Mems.Union(a.Mems)
	}
	return placeOf(all)
}

// Time is local, and can be given back to a flag.
func Time(t time.Time) string { return t.Local().Format("2006-01-02T15:04:05.000Z07:00") }

// Events has a row for each.
func Events(events []Event) string {
	rows := [][]string{{"TIME", "EVENT", "POD", "CPUS", "MEMS", "DEVICES", "DETAIL"}}
	for _, e := range events {
		place := cmp.Or(e.Holds, &Place{})
		detail := e.Message
		if e.Before != nil && e.Before.CPUs != place.CPUs {
			detail = fmt.Sprintf("it had CPUs {%s}. %s", e.Before.CPUs, detail)
		}
		row := place.row(Time(e.Time), string(e.Kind), e.pod)
		rows = append(rows, append(row, detail))
	}
	return Table("", withoutUnused("DETAIL", withoutUnused("DEVICES", rows)))
}
