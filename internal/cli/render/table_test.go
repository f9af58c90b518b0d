package render

import (
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

func TestATableIsFoldedOnlyIfItIsTooWide(t *testing.T) {
	rows := func() [][]string { return [][]string{{"POD", "DEVICES"}, {"a", "gpu=0,\x1b"}, {"b", ""}} }
	for _, width := range []int{0, 15} {
		expect.Equal(t, FoldedTable(width, 1, rows()), "POD  DEVICES\na    gpu=0,\\x1b\nb    -\n")
	}
	expect.Equal(t, FoldedTable(14, 1, rows()), "POD\na\n    gpu=0,\\x1b\nb\n")
}
