package placement

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
)

// View is a planner with a snapshot. It is immutable. planner.View is its public form.
type View struct {
	planner   *Planner
	snapshot  *ledger.Snapshot
	interrupt func(spent int) bool
}

// At returns the view of a snapshot of the planner's machine.
func (p *Planner) At(snapshot *ledger.Snapshot) View { return View{planner: p, snapshot: snapshot} }

// Planner returns the view's machine and policies.
func (v View) Planner() *Planner { return v.planner }

// Snapshot returns the view's state.
func (v View) Snapshot() *ledger.Snapshot { return v.snapshot }

// Until returns a view whose plans end soon after interrupt has returned true. What such a plan returns
// means nothing. The argument is the number of steps that the plan has taken.
func (v View) Until(interrupt func(spent int) bool) View {
	v.interrupt = interrupt
	return v
}

func (v View) interrupted() bool { return v.interrupt != nil && v.interrupt(0) }

// StillHolds returns a test for whether a plan that was made on this view can be granted in a later one.
// The test is for the ledger's write lock, so the work that grows with the pod's devices is done now.
func (v View) StillHolds(planned *ledger.Pod) func(later View) bool {
	then := v.snapshot
	known := then.Pod(planned.UID)
	var added []ledger.DevicePool
	for _, pool := range then.Usage().Devices {
		pool.Held = pool.Positions(planned.Devices(pool.Resource)).Minus(pool.Held)
		added = append(added, pool)
	}
	isStillFree := func(added, now ledger.DevicePool) bool {
		return added.Inventory == now.Inventory && !added.Held.Intersects(now.Held)
	}
	planned = withoutDevices(planned)

	return func(later View) bool {
		now := later.snapshot
		switch {
		case later.planner != v.planner || now.Incomplete() != then.Incomplete():
			return false
		case now.Pod(planned.UID) != known:
			return false
		case known == nil && now.Len() >= ledger.MaxPods:
			return false
		case !slices.EqualFunc(added, now.Usage().Devices, isStillFree):
			return false
		}
		others := later.othersThan(planned)
		usage, err := others.usage.With(planned)
		if err != nil || now.Allocatable().Covers(planned, usage) != nil {
			return false
		}
		takesNoCPU := known != nil && planned.CPUs().Within(known.CPUs())
		return takesNoCPU || others.strandedBy(v.planner.sharedPool, planned) == nil
	}
}

// neighbours are the pods beside which one is planned. The zero value is the empty machine, without plugins.
type neighbours struct {
	// usage also has the devices of own. There can be very many, and most plans need not look at them.
	usage ledger.Usage
	// own is the planned pod's present entry, if it has one.
	own *ledger.Pod
	// snapshot says whose the usage is, and may have the planned pod too.
	snapshot *ledger.Snapshot
}

func (v View) othersThan(pod *ledger.Pod) neighbours {
	others := neighbours{usage: v.snapshot.Usage(), own: v.snapshot.Pod(pod.UID), snapshot: v.snapshot}
	if others.own != nil {
		others.usage = others.usage.Without(withoutDevices(others.own))
		others.usage.Local = v.snapshot.Usage().Local.Without(others.own) // its devices say where those requests are
	}
	return others
}

func withoutDevices(pod *ledger.Pod) *ledger.Pod {
	if !pod.HasDevices() {
		return pod
	}
	return pod.Stripped(func(a *ledger.Assignment) { a.Devices = nil })
}

// find returns the earliest admitted neighbour of a pod that matches, or nil.
func (n neighbours) find(pod *ledger.Pod, matches func(*ledger.Pod) bool) *ledger.Pod {
	if n.snapshot == nil {
		return nil
	}
	return n.snapshot.Find(func(other *ledger.Pod) bool { return other.UID != pod.UID && matches(other) })
}

func (n neighbours) count() int {
	if n.snapshot == nil {
		return 0
	}
	return n.snapshot.Len()
}
