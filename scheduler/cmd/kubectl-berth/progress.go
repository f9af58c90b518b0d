package main

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/berth/berth/internal/cli/command"
)

// Work that ends sooner shows no progress. A terminal has one line that is redrawn, and a log gets a line each time.
const (
	redrawInterval = 500 * time.Millisecond
	logInterval    = 5 * time.Second
)

// A progress shows what long work has come to.
type progress struct {
	latest atomic.Pointer[string]
	// stop returns once nothing more is written, and a terminal's line is erased.
	stop func()
}

func startProgress(out io.Writer) *progress {
	p := &progress{}
	stopped := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() { p.show(out, stopped) })
	p.stop = func() {
		close(stopped)
		showing.Wait()
	}
	return p
}

func (p *progress) say(text string) { p.latest.Store(&text) }

func (p *progress) show(out io.Writer, stopped <-chan struct{}) {
	interval, form := logInterval, "%s...\n"
	if _, isTerminal := command.TerminalWidth(out); isTerminal {
		interval, form = redrawInterval, "\r%s..."+ansi.EraseLineRight
		defer fmt.Fprint(out, "\r"+ansi.EraseLineRight)
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-stopped:
			return
		case <-ticker.C:
			if text := p.latest.Load(); text != nil {
				fmt.Fprintf(out, form, *text)
			}
		}
	}
}
