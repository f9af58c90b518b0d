package isolation

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

var histories = flag.Int("histories", 6, "how many seeded histories TestAKillAtAnyWrite tries")

// An event is a change of the node, and what the ledger then says.
type event struct {
	happen func(*model)
	goal   goal
	starts []start
}

// A historian draws events on a real node.
type historian struct {
	*rig
	random  *rand.Rand
	running []berth.RunningContainer
	events  []event
}

func (h *historian) note(happen func(*model), starts ...start) {
	h.events = append(h.events, event{happen, goalOf(h.Snapshot(), h.config), starts})
}

func (h *historian) start(pod types.UID) {
	starting := h.create(pod, "c0", fmt.Sprint("id", len(h.events)))
	h.running = append(h.running, starting.container)
	h.note(func(m *model) {
		m.addCgroup(path.Dir(cgroupDir+cgroupOf(starting.container)), true)
		m.addCgroup(cgroupDir+cgroupOf(starting.container), true)
	}, starting)
}

func (h *historian) stop(i int) berth.RunningContainer {
	c := h.running[i]
	h.running = slices.Delete(h.running, i, i+1)
	expect.NoError(h.T, h.ContainerStopped(h.T.Context(), c.ID))
	return c
}

func (h *historian) drawEvent() {
	size := fmt.Sprintf("cpu=%d memory=1Gi", 2+2*h.random.IntN(2))
	kind := h.random.IntN(6)
	if kind < 3 || len(h.running) == 0 {
		className := []string{"", "plain", "quiet", "poll", "away", "mixed"}[h.random.IntN(6)]
		pod := testpod.InClass(className, fmt.Sprint("p", len(h.events)), size)
		if _, err := h.Admit(h.T.Context(), pod); err == nil {
			h.start(pod.UID)
		}
		return
	}
	switch i := h.random.IntN(len(h.running)); kind {
	case 3:
		_, _ = h.Resize(h.T.Context(), testpod.New(string(h.running[i].Pod), size)) // it may not fit
		h.note((*model).scan)
	case 4:
		h.start(h.stop(i).Pod)
	default:
		expect.NoError(h.T, h.Release(h.T.Context(), h.stop(i).Pod))
		h.note(func(*model) {})
	}
}

func drawHistory(t *testing.T, seed uint64) []event {
	h := &historian{rig: newRig(t), random: rand.New(rand.NewPCG(seed, 0))}
	for range 10 {
		h.drawEvent()
	}
	return h.events
}

var errKilled = errors.New("killed")

func survives(do func()) bool {
	defer func() {
		if cause := recover(); cause != nil && cause != errKilled { //nolint:errorlint // it is never wrapped
			panic(cause)
		}
	}()
	do()
	return true
}

// replay kills the reconciler at the given moment, of which each write has two. A successor then takes the next event,
// so it may find another goal. replay returns false if the history has no such moment.
func replay(t *testing.T, events []event, isOld bool, moment int, dir string) (wasKilled bool) {
	m := newModel(16, 3)
	m.files[affinityFile(1)] = "1"
	m.startIrqbalance("15")
	if isOld {
		m.makeOld()
	}
	first := m.values()
	m.beforeWrite = func() {
		if moment--; moment == -1 {
			wasKilled = true
			panic(errKilled)
		}
	}
	m.afterWrite = m.beforeWrite
	config := Config{RunDir: dir, CgroupOf: cgroupOf, PartitionsByDefault: true}
	var reconciler *Reconciler
	release := event{happen: func(*model) {}}
	for _, e := range append(events, release, release) {
		e.happen(m)
		for reconciler == nil {
			survives(func() { reconciler = newReconciler(config, m) })
		}
		if survives(func() { reconciler.reconcile(quietly(t), e.goal, e.starts) }) {
			expectGoal(t, m, e.goal)
		} else {
			reconciler = nil
		}
	}
	for cgroup := range m.populated {
		if matches, _ := path.Match(podsCgroup+"/pod*", cgroup); matches {
			expect.Equal(t, m.files[cgroup+"/"+exclusiveFile], "")
			m.dropCgroup(cgroup)
		}
	}
	m.scan()
	expectSame(t, m.values(), first)
	expect.NoError(t, os.RemoveAll(path.Join(dir, journalFile)))
	return wasKilled
}

func expectGoal(t *testing.T, m *model, g goal) {
	t.Helper()
	partitions := map[string]string{}
	var idle, away, unprotected topology.Set
	for _, pod := range g.pods {
		if pod.interruptsAway {
			away = away.Union(pod.cpus)
		}
		for cpu := range pod.cpus.All() {
			expect.Equal(t, m.files[latencyFile(cpu)] != anyLatency, pod.wakeLatency >= 0)
		}
		c := pod.containers[0]
		if m.isOld || pod.sharing != nil {
			unprotected = unprotected.Union(pod.cpus)
			continue
		}
		kind := map[bool]string{false: balanced, true: unbalanced}[pod.isolation == "unbalanced"]
		partitions[cgroupDir+cgroupOf(berth.RunningContainer{Pod: pod.uid, ID: c.ids[0]})] = kind + " " + c.runsOn.String()
		idle = idle.Union(c.idle)
	}
	if !idle.IsEmpty() {
		partitions[idleCgroup] = unbalanced + " " + idle.String()
	}
	expectSame(t, m.partitions(), partitions)
	expect.Equal(t, m.bans, away.Union(setOf("15")).String())
	expect.Equal(t, m.files[affinityFile(0)], m.all.Minus(away).String())
	expect.Equal(t, setOf(m.files[affinityFile(1)]).Intersects(away), false)
	confined := setOf(m.files[podsCgroup+"/burstable/"+cpusFile])
	expect.Equal(t, unprotected.IsEmpty() || !confined.IsEmpty() && !confined.Intersects(unprotected), true)
}

func TestAKillAtAnyWrite(t *testing.T) {
	for seed := range uint64(*histories) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			events, dir := drawHistory(t, seed), t.TempDir()
			moment := 0
			for replay(t, events, seed%3 == 2, moment, dir) {
				moment++
			}
			t.Logf("%d events, and %d kills", len(events), moment)
		})
	}
}
