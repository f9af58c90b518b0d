package main

import (
	"strings"
	"testing"

	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/scheduler/internal/room"
)

func TestALongNameGetsALineOfItsOwnInANarrowTerminal(t *testing.T) {
	const long = "ip-10-0-12-123.us-west-2.compute.internal"
	list := roomList{Nodes: []room.Room{{Node: "short"}, {Node: long}}}
	expect.Equal(t, strings.Count(list.table(0), "\n"), 3)
	narrow := list.table(60)
	expect.Equal(t, render.Excess(60, narrow), 0)
	expect.Equal(t, strings.Contains(narrow, "\nshort  (0)"), true)
	expect.Equal(t, strings.Contains(narrow, "\n"+long+"\n       (0)"), true)
}
