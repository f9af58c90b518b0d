// Package render makes the command's text for people. Each text is whole lines, and may have colours.
package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/charmbracelet/x/ansi"
)

// Table aligns rows in columns, with a dash for an empty cell.
func Table(indent string, rows [][]string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(Printable(cell), "-")
		}
		fmt.Fprintln(w, indent+strings.Join(row, "\t"))
	}
	_ = w.Flush() // a builder takes all
	return text.String()
}

// FoldedTable is Table for a terminal of some width, or for no terminal if that is 0. If the table is too wide, the
// cells from one column on go below their rows, without headings.
func FoldedTable(width, column int, rows [][]string) string {
	heads, tails := make([][]string, len(rows)), make([]string, len(rows))
	for i, row := range rows {
		heads[i] = slices.Clone(row[:column])
		tails[i] = strings.TrimSpace(Printable(strings.Join(row[column:], "  ")))
	}
	whole := Table("", rows)
	if Excess(width, whole) == 0 {
		return whole
	}
	var text strings.Builder
	for i, line := range slices.Collect(strings.Lines(Table("", heads))) {
		text.WriteString(line)
		if i > 0 && tails[i] != "" {
			text.WriteString("    " + tails[i] + "\n")
		}
	}
	return text.String()
}

// Excess returns by how many columns a text is wider than a terminal. It is 0 if the width is.
func Excess(width int, text string) (excess int) {
	for line := range strings.SplitSeq(text, "\n") {
		if width > 0 {
			excess = max(excess, ansi.StringWidth(line)-width)
		}
	}
	return excess
}

// List has an empty line, a title and the items, or is empty if there are no items.
func List(title string, items []string) string {
	if len(items) == 0 {
		return ""
	}
	var text strings.Builder
	fmt.Fprintf(&text, "\n%s\n", title)
	for _, item := range items {
		fmt.Fprintf(&text, "  - %s\n", Printable(item))
	}
	return text.String()
}

// withoutUnused drops the column under a heading if no row has anything in it.
func withoutUnused(heading string, rows [][]string) [][]string {
	at := slices.Index(rows[0], heading)
	if slices.ContainsFunc(rows[1:], func(row []string) bool { return row[at] != "" }) {
		return rows
	}
	for i, row := range rows {
		rows[i] = slices.Delete(row, at, at+1)
	}
	return rows
}

// Size rounds to the largest binary unit.
func Size(bytes int64) string {
	value, units := float64(bytes), []string{"", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"}
	for value >= 1024 {
		value, units = value/1024, units[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + units[0]
}
