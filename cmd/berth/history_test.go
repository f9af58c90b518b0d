package main

import (
	"context"
	"strings"
	"testing"
	"time"

	testingclock "k8s.io/utils/clock/testing"

	"github.com/berth/berth"
	"github.com/berth/berth/history"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
)

// A diary is a node whose history is written now and then, on 31 January 2026.
type diary struct {
	t     *testing.T
	dir   string
	node  *berth.Node
	clock *testingclock.FakeClock
}

func newDiary(t *testing.T) diary {
	return diary{t, t.TempDir(), testnode.Run(t, testnode.Config(t, testnode.Small)), testingclock.NewFakeClock(time.Time{})}
}

func thatDay(clock string) string { return "2026-01-31T" + clock + "Z" }

func (d diary) at(clock string) diary {
	now, err := time.Parse(time.RFC3339, thatDay(clock))
	expect.NoError(d.t, err)
	d.clock.SetTime(now)
	return d
}

func (d diary) admit(name string) { admit(d.t, d.node, name, "cpu=2 memory=1Gi") }

func (d diary) recording(do func()) {
	recorder, err := history.NewRecorder(d.node, history.Config{Dir: d.dir, Clock: d.clock})
	expect.NoError(d.t, err)
	do()
	ended, cancel := context.WithCancel(d.t.Context())
	cancel()
	recorder.Run(ended)
}

func (d diary) ask(status int, args ...string) string {
	d.t.Helper()
	return expectExit(d.t, status, append(args, "--history", d.dir)...)
}

func TestWhatChangedWhileNothingWasRecordedIsShown(t *testing.T) {
	d := newDiary(t)
	d.at("03:00:00").recording(func() { d.at("03:01:00").admit("a") })
	expect.NoError(t, d.node.Release(t.Context(), "a"))
	d.admit("b")
	d.at("04:00:00").recording(func() {})

	contains(t, d.ask(0, "history", "--cpu", "1"), "gap", "release default/a", "grant default/b")
	contains(t, d.ask(0, "explain", "a"), "release")
	contains(t, d.ask(command.ExitFailure, "history", "--cpu", "1", "--at", thatDay("03:30:00")), "has a gap")
	for _, span := range [][2]string{{"03:20:00", "03:40:00"}, {"01:00:00", "02:00:00"}} {
		out := d.ask(0, "history", "--cpu", "1", "--since", thatDay(span[0]), "--until", thatDay(span[1]))
		if strings.Contains(out, "held") || !strings.Contains(out, "gap") {
			t.Errorf("%v:\n%s", span, out)
		}
	}
}

func TestTimesAreAsTheyArePrintedAndCanGoBack(t *testing.T) {
	d := newDiary(t)
	d.at("03:00:00").recording(func() {
		d.at("03:01:00.1234").admit("a")
		d.at("11:00:00").admit("early")
		d.at("03:10:00")
		expect.NoError(t, d.node.Release(t.Context(), "a"))
		d.admit("b")
	})
	contains(t, d.ask(0, "history", "--cpu", "1", "--at", thatDay("03:01:00.123")), "held default/a")
	contains(t, d.ask(0, "history", "--cpu", "1", "--at", thatDay("05:00:00")), "held default/b")
	contains(t, d.ask(0, "history", "--cpu", "1", "--until", thatDay("05:00:00")), "grant default/b")
}

func TestAPodThatRunsIsNotCalledRefused(t *testing.T) {
	d := newDiary(t)
	d.at("03:00:00").recording(func() {
		d.admit("a")
		_, _ = d.node.Admit(t.Context(), testpod.New("a", "cpu=4 memory=1Gi")) // as after a restart in mid-resize
	})
	contains(t, d.ask(0, "explain", "a"), "was admitted")
}
