package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/history"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/explain"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
)

// usualStateDirs are berth-agent's and berth-kubelet's.
var usualStateDirs = []string{"/var/lib/berth", "/var/lib/kubelet/berth"}

var errNoHistory = fmt.Errorf(
	"--history is required, since none of %q has one that is open to this user",
	usualStateDirs,
)

type historyFolder struct{ path string }

func historyFlag(cmd *cobra.Command) *historyFolder {
	f := &historyFolder{}
	cmd.Flags().StringVar(
		&f.path, "history", "", "a state folder, or the history in one (default: the usual one that was written last)",
	)
	return f
}

// find goes by the time of the last new file, since a host that has been replaced leaves its history behind.
func (f *historyFolder) find() (dir string, err error) {
	candidates := usualStateDirs
	if f.path != "" {
		candidates = []string{f.path}
		dir = f.path
	}
	var latest time.Time
	for _, candidate := range candidates {
		path := filepath.Join(candidate, history.Folder)
		if info, err := os.Stat(path); err == nil && info.ModTime().After(latest) {
			dir = path
			latest = info.ModTime()
		}
	}
	if dir == "" {
		return "", command.BadInput(errNoHistory)
	}
	return dir, nil
}

func (f *historyFolder) walk(visit func(history.Record, *history.Moment) bool) (*history.Moment, error) {
	dir, err := f.find()
	if err != nil {
		return nil, err
	}
	isEmpty := true
	end, err := history.Walk(dir, func(r history.Record, m *history.Moment) bool {
		isEmpty = false
		return visit(r, m)
	})
	if err == nil && isEmpty {
		return nil, fmt.Errorf("there is no history in %s", dir)
	}
	return end, err
}

// viewAt takes the zero time for the end. If the clock has passed that time more than once, the last counts.
func (f *historyFolder) viewAt(at time.Time) (view *planner.View, err error) {
	isAfter := func(r history.Record) bool { return !at.IsZero() && r.Time.After(at) }
	unknown := history.ErrUnknown
	wasAfter := false
	end, err := f.walk(func(r history.Record, m *history.Moment) bool {
		if isAfter(r) && !wasAfter {
			view, unknown = m.View()
			if unknown != nil || r.Kind == history.Gap { // which is noted at its end
				unknown = fmt.Errorf("%w; the next record is from %s", history.ErrUnknown, render.Time(r.Time))
			}
		}
		wasAfter = isAfter(r)
		return true
	})
	switch {
	case err != nil:
		return nil, err
	case !wasAfter:
		return end.View()
	case unknown != nil:
		return nil, unknown
	default:
		return view, nil
	}
}

// A historyFilter selects records. What is not set selects all.
type historyFilter struct {
	pod, device  string
	cpu          int
	since, until time.Time
	// at selects no records, but the pods of one moment.
	at time.Time
}

func historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history",
		Short: "List a node's grants, releases, resizes, displacements and refusals",
		Long: `List what has happened on a node, oldest first. It reads files, and needs no running host.
With a filter, it starts with the pods that held such things already:
"berth history --cpu 14 --at 03:10" says who had it.
A time is such as 03:10, "2026-01-31 03:10:05", 2026-01-31T03:10:05Z, or 90m for so long ago.`,
		Args: cobra.NoArgs,
	}
	var filter historyFilter
	cmd.Flags().StringVar(&filter.pod, "pod", "", "a name, namespace/name or UID")
	cmd.Flags().IntVar(&filter.cpu, "cpu", -1, "a CPU's id")
	cmd.Flag("cpu").DefValue = "0" // which the help does not show
	cmd.Flags().StringVar(&filter.device, "device", "", "a device's id, or a resource's name")
	timeFlag(cmd, &filter.since, "since", "from this `time` on")
	timeFlag(cmd, &filter.until, "until", "up to this `time`")
	timeFlag(cmd, &filter.at, "at", "only what was held at this `time`")
	folder := historyFlag(cmd)
	output := command.OutputFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("at", "since")
	cmd.MarkFlagsMutuallyExclusive("at", "until")
	cmd.RunE = func(*cobra.Command, []string) error {
		list := filter.events
		if !filter.at.IsZero() {
			list = filter.holders
		}
		events, err := list(folder)
		if err != nil {
			return err
		}
		if output.IsText() {
			return output.WriteText(render.Events(events))
		}
		output.Series = true
		for _, event := range events {
			err = errors.Join(err, output.WriteJSON(json.Marshal(event)))
		}
		return err
	}
	return cmd
}

func (f historyFilter) holders(folder *historyFolder) ([]render.Event, error) {
	view, err := folder.viewAt(f.at)
	if err != nil {
		return nil, err
	}
	return f.held(view.Snapshot().Pods(), f.at), nil
}

func (f historyFilter) held(pods []*ledger.Pod, at time.Time) (events []render.Event) {
	for _, pod := range pods {
		if f.matches(pod) && (f.pod != "" || !pod.HoldsNothing()) {
			events = append(events, render.EventOf(history.Record{Time: at, Kind: render.Held, Pod: pod}))
		}
	}
	return events
}

func (f historyFilter) events(folder *historyFolder) (events []render.Event, err error) {
	aboutAll := f.pod == "" && f.device == "" && f.cpu < 0
	needsHolders := !aboutAll
	if view, err := folder.viewAt(f.since); needsHolders && !f.since.IsZero() && err == nil {
		events = f.held(view.Snapshot().Pods(), f.since)
		needsHolders = false
	}
	var previous time.Time
	addHolders := func(m *history.Moment) {
		if needsHolders && m.Known() && f.covers(previous, previous) {
			events = append(events, f.held(m.Pods(), previous)...)
			needsHolders = false
		}
	}
	end, err := folder.walk(func(r history.Record, m *history.Moment) bool {
		if previous.IsZero() && !f.since.IsZero() && r.Time.After(f.since) {
			oldest := history.Record{Time: r.Time, Kind: history.Gap, Message: "the history starts here"}
			events = append(events, render.EventOf(oldest))
		}
		addHolders(m)
		isWanted := r.Kind == history.Start && aboutAll || f.matches(r.Pod) || f.matches(r.Before)
		if isWanted && f.covers(r.Time, r.Time) || r.Kind == history.Gap && f.covers(previous, r.Time) {
			events = append(events, render.EventOf(r))
			needsHolders = needsHolders && r.Kind != history.Grant
		}
		previous = r.Time
		return true
	})
	if err != nil {
		return nil, err
	}
	addHolders(end)
	return events, nil
}

// covers reports whether the filter's span and another have a moment in common.
func (f historyFilter) covers(from, to time.Time) bool {
	return !to.Before(f.since) && (f.until.IsZero() || !from.After(f.until))
}

func (f historyFilter) matches(pod *ledger.Pod) bool {
	switch {
	case pod == nil || f.pod != "" && !explain.IsNamed(pod, f.pod):
		return false
	case f.cpu >= 0 && !pod.CPUs().Has(f.cpu):
		return false
	default:
		return f.device == "" || slices.ContainsFunc(pod.Containers, f.concernsDevice)
	}
}

// concernsDevice is also true of a container that has only asked for the resource.
func (f historyFilter) concernsDevice(c ledger.Container) bool {
	isAsked := func(amount ledger.Amount) bool { return string(amount.Resource) == f.device }
	isHeld := func(grant ledger.DeviceGrant) bool { return slices.Contains(grant.IDs(), f.device) }
	return slices.ContainsFunc(c.Demand.Devices, isAsked) || slices.ContainsFunc(c.Devices, isHeld)
}
