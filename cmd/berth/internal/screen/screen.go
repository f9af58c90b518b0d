// Package screen is berth top --watch in a terminal: the picture scrolls, and a pod can be selected.
package screen

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/cmd/berth/internal/live"
	"github.com/berth/berth/internal/cli/render"
)

const keys = "up/down scroll  tab select  / find  esc clear  q quit"

var (
	statusStyle = ansi.Style{}.Reverse(true)
	ruleStyle   = ansi.Style{}.Faint()
)

// Run draws the node until the user quits or ctx ends. Without a terminal to read from, in is nil.
func Run(ctx context.Context, in io.Reader, out io.Writer, node live.Node) error {
	first, err := node.State(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	program := tea.NewProgram(&model{state: first},
		tea.WithContext(ctx), tea.WithInput(in), tea.WithOutput(out), tea.WithoutSignalHandler())
	ended := make(chan error, 1)
	go func() {
		defer program.Quit()
		ended <- node.Follow(ctx, func(state *berthv1.State, _ error) error {
			program.Send(news{state})
			return nil
		})
	}()
	if _, err = program.Run(); ctx.Err() != nil {
		err = nil // it was told to stop
	}
	cancel()
	return errors.Join(err, <-ended)
}

// news has no state while the node is away.
type news struct{ state *berthv1.State }

type model struct {
	state         *berthv1.State
	away          bool
	width, height int

	picture render.Picture
	lines   []string
	// top is the first line that is shown.
	top int
	// query is what has been typed after a slash. It narrows what tab selects.
	query  string
	typing bool
}

func (m *model) Init() tea.Cmd { return nil }

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.width = msg.Width
		m.height = msg.Height
		m.draw()
	case news:
		m.away = msg.state == nil
		if !m.away {
			m.state = msg.state
			m.draw()
		}
	case tea.KeyPressMsg:
		if msg.String() == "ctrl+c" || msg.String() == "q" && !m.typing {
			return m, tea.Quit
		}
		m.press(msg)
	}
	m.top = max(min(m.top, len(m.lines)-m.room()), 0)
	return m, nil
}

func (m *model) draw() {
	m.picture.Width = m.width
	m.lines = m.picture.Lines(m.state)
}

func (m *model) press(key tea.KeyPressMsg) {
	if m.typing && m.typed(key) {
		return
	}
	switch key.String() {
	case "up", "k":
		m.top--
	case "down", "j":
		m.top++
	case "pgup", "b":
		m.top -= m.room()
	case "pgdown", "space":
		m.top += m.room()
	case "home", "g":
		m.top = 0
	case "end", "G":
		m.top = len(m.lines)
	case "tab", "n":
		m.selectNext(1)
	case "shift+tab", "N":
		m.selectNext(-1)
	case "/":
		m.typing = true
		m.query = ""
	case "esc":
		m.typing = false
		m.query = ""
		m.picture.Selected = ""
		m.draw()
	}
}

// typed reports whether the key was for the query.
func (m *model) typed(key tea.KeyPressMsg) bool {
	switch runes := []rune(m.query); {
	case key.String() == "enter":
		m.typing = false
		return true
	case key.String() == "backspace":
		m.query = string(runes[:max(len(runes)-1, 0)])
	case key.Text != "":
		m.query += key.Text
	default:
		return false
	}
	m.picture.Selected = ""
	m.selectNext(1)
	return true
}

// selectNext moves among the pods that match the query, and scrolls to the first CPU or device of the new one.
func (m *model) selectNext(step int) {
	pods := slices.DeleteFunc(slices.Clone(m.state.GetPods()), func(pod *berthv1.Pod) bool {
		return !strings.Contains(render.PodName(pod), m.query)
	})
	at := slices.IndexFunc(pods, m.isSelected)
	if at < 0 && step < 0 {
		at = 0
	}
	m.picture.Selected = ""
	if len(pods) > 0 {
		m.picture.Selected = pods[(at+step+len(pods))%len(pods)].GetUid()
	}
	m.draw()
	line := slices.IndexFunc(m.lines, func(line string) bool { return strings.Contains(line, render.SelectedMark) })
	if line >= 0 && (line < m.top || line >= m.top+m.room()) {
		m.top = line - m.room()/2
	}
}

func (m *model) isSelected(pod *berthv1.Pod) bool { return pod.GetUid() == m.picture.Selected }

// details take at most half of the screen.
func (m *model) details() []string {
	if m.picture.Selected == "" {
		return nil
	}
	lines := []string{ruleStyle.Styled(strings.Repeat("-", m.width))}
	at := slices.IndexFunc(m.state.GetPods(), m.isSelected)
	if at < 0 {
		return append(lines, "The selected pod has gone.")
	}
	for _, line := range render.Details(m.state.GetPods()[at]) {
		lines = append(lines, strings.Split(ansi.Wrap(line, m.width, ""), "\n")...)
	}
	if most := max(m.height/2, 1); len(lines) > most {
		lines = append(lines[:most-1], fmt.Sprintf("(%d more lines; see berth pods)", len(lines)-most+1))
	}
	return lines
}

// room is how many lines of the picture are shown.
func (m *model) room() int { return max(m.height-1-len(m.details()), 0) }

func (m *model) status() string {
	place := fmt.Sprintf("%d-%d of %d", m.top+1, min(m.top+m.room(), len(m.lines)), len(m.lines))
	switch {
	case m.away:
		return place + "  The node is away; this is its last state."
	case m.typing:
		return place + "  find: " + render.Printable(m.query) + "_"
	case m.query != "":
		return place + "  tab: the next pod with " + render.Printable(m.query) + "  esc clear  q quit"
	default:
		return place + "  " + keys
	}
}

func (m *model) text() string {
	shown := make([]string, m.room())
	copy(shown, m.lines[m.top:])
	shown = append(shown, m.details()...)
	status := ansi.Truncate(m.status()+strings.Repeat(" ", m.width), m.width, "")
	shown = append(shown, statusStyle.Styled(status))
	return strings.Join(shown, "\n")
}

func (m *model) View() tea.View {
	view := tea.NewView(m.text())
	view.AltScreen = true
	return view
}
