package placement

import (
	"slices"

	"github.com/berth/berth/state"
)

// View is a planner with a snapshot. It is immutable. planner.View is its public form.
type View struct {
	planner   *Planner
	snapshot  *state.Snapshot
	interrupt func(spent int) bool
}

// At returns the view of a snapshot of the planner's machine.
func (p *Planner) At(snapshot *state.Snapshot) View { return View{planner: p, snapshot: snapshot} }

// Planner returns the view's machine and policies.
func (v View) Planner() *Planner { return v.planner }

// Snapshot returns the view's state.
func (v View) Snapshot() *state.Snapshot { return v.snapshot }

// Until returns a view whose plans end soon after interrupt has returned true. What such a plan returns
// means nothing. The argument is the number of steps that the plan has taken.
func (v View) Until(interrupt func(spent int) bool) View {
	v.interrupt = interrupt
	return v
}

func (v View) interrupted() bool { return v.interrupt != nil && v.interrupt(0) }

// StillHolds reports whether a plan that was made on an earlier view can be granted in this one.
func (v View) StillHolds(earlier View, planned *state.Pod) bool {
	now := v.snapshot
	then := earlier.snapshot
	sameInventory := func(a, b state.DevicePool) bool { return a.Inventory == b.Inventory }
	switch {
	case v.planner != earlier.planner || now.Incomplete() != then.Incomplete():
		return false
	case now.Pod(planned.UID) != then.Pod(planned.UID):
		return false
	case now.Pod(planned.UID) == nil && now.Len() >= state.MaxPods:
		return false
	case !slices.EqualFunc(now.Usage().Devices, then.Usage().Devices, sameInventory):
		return false
	}
	others := v.othersThan(planned)
	usage, err := others.usage.With(planned)
	if err != nil || now.Allocatable().Covers(planned, usage) != nil {
		return false
	}
	return others.strandedBy(v.planner.cpu.SharedPool(), planned) == nil
}

// neighbours are the pods beside which one is planned. The zero value is the empty machine, without plugins.
type neighbours struct {
	usage state.Usage
	// snapshot says whose the usage is, and may have the planned pod too.
	snapshot *state.Snapshot
}

func (v View) othersThan(pod *state.Pod) neighbours {
	others := neighbours{usage: v.snapshot.Usage(), snapshot: v.snapshot}
	if known := v.snapshot.Pod(pod.UID); known != nil {
		others.usage = others.usage.Without(known)
	}
	return others
}

// find returns the earliest admitted neighbour of a pod that matches, or nil.
func (n neighbours) find(pod *state.Pod, matches func(*state.Pod) bool) *state.Pod {
	if n.snapshot == nil {
		return nil
	}
	return n.snapshot.Find(func(other *state.Pod) bool { return other.UID != pod.UID && matches(other) })
}

func (n neighbours) count() int {
	if n.snapshot == nil {
		return 0
	}
	return n.snapshot.Len()
}
