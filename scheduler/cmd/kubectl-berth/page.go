package main

import (
	"fmt"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/berth/berth/internal/cli/render"
)

// A page collects text for people. It escapes all that it is given. In a terminal, it breaks lines between words.
type page struct {
	strings.Builder

	// width is 0 if lines are not broken.
	width int
}

func (p *page) separate() {
	if p.Len() > 0 {
		p.WriteString("\n")
	}
}

func (p *page) paragraph(text string) {
	p.separate()
	p.line(0, text)
}

func (p *page) line(depth int, text string) { p.write(strings.Repeat("  ", depth), text) }

func (p *page) item(depth int, text string) { p.write(strings.Repeat("  ", depth)+"- ", text) }

// write indents later lines as far as the prefix goes.
func (p *page) write(prefix, text string) {
	text = ansi.Wrap(render.Printable(text), p.width-len(prefix), "")
	p.WriteString(prefix + strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", len(prefix))) + "\n")
}

// list writes nothing if there are no items.
func (p *page) list(title string, items []string) {
	if len(items) > 0 {
		p.paragraph(title)
	}
	for _, item := range items {
		p.item(1, item)
	}
}

func (p *page) table(rows [][]string) {
	p.separate()
	p.WriteString(render.Table("", rows))
}

// some names one or two nodes, and counts more.
func some(nodes []string) string {
	if len(nodes) <= 2 {
		return strings.Join(nodes, " and ")
	}
	return fmt.Sprintf("%d nodes, such as %s", len(nodes), nodes[0])
}

// counted returns such as "1 node" or "2 nodes".
func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprint(count, " ", noun, "s")
}
