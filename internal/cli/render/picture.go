package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"k8s.io/utils/cpuset"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/topology"
)

// DefaultWidth is for output that does not go to a terminal.
const DefaultWidth = 80

// SelectedMark is no letter, so it stands out without colour too.
const SelectedMark = "@"

const (
	freeMark     = "."
	reservedMark = "-"
	barCells     = 20
	// maxDeviceMarks is the most devices of one resource and node that are drawn one by one.
	maxDeviceMarks = 32
)

var (
	faint = ansi.Style{}.Faint()
	bold  = ansi.Style{}.Bold()
)

// Picture draws a node. Colour only repeats what the marks say. A pod keeps its mark from one drawing to the next.
type Picture struct {
	Width int
	// Selected is the UID of a pod to draw as SelectedMark.
	Selected string
	marks    map[string]int // by UID
}

// drawing is one state, indexed.
type drawing struct {
	*berthv1.State
	width  int
	owners []*owner
	ofCPU  map[int]*owner
	// pins is false for a node that gives out no CPUs, where none is free or reserved.
	pins  bool
	lines []string
}

// Draw returns the lines as one text.
func (p *Picture) Draw(state *berthv1.State) string { return strings.Join(p.Lines(state), "\n") + "\n" }

// Lines returns the picture with its colours. No line is wider than Width.
func (p *Picture) Lines(state *berthv1.State) []string {
	d := &drawing{State: state, width: max(cmp.Or(p.Width, DefaultWidth), barCells), ofCPU: map[int]*owner{}}
	d.owners = p.assignMarks(state)
	for _, o := range d.owners {
		if p.Selected != "" && o.GetUid() == p.Selected {
			o.mark = ansi.Style{}.Bold().Reverse(true).Styled(SelectedMark)
		}
		for cpu := range o.cpus.All() {
			d.ofCPU[cpu] = o
		}
	}
	nodes := state.GetCapacity().GetNodes()
	d.pins = slices.ContainsFunc(nodes, func(n *berthv1.NUMANode) bool { return n.GetAllocatableCpus() != "" })
	cores, groups := setsOf(state.GetMachine().GetCores()), setsOf(state.GetMachine().GetL3Groups())
	for _, node := range nodes {
		d.header(node)
		d.cpus(node, cores, groups)
		d.kinds(node)
		d.amounts(node)
		d.rootPorts(node)
	}
	d.legend()
	return d.lines
}

func (d *drawing) add(line string) {
	if line = strings.TrimRight(line, " "); ansi.StringWidth(line) > d.width {
		line = ansi.Truncate(line, d.width, ">")
	}
	d.lines = append(d.lines, line)
}

// setOf takes a list that cannot be read for an empty one.
func setOf(list string) topology.Set {
	set, _ := topology.ParseSet(list)
	return set
}

func setsOf(lists []string) (sets []topology.Set) {
	for _, list := range lists {
		sets = append(sets, setOf(list))
	}
	slices.SortFunc(sets, func(a, b topology.Set) int { return a.Next(0) - b.Next(0) })
	return sets
}

func (d *drawing) header(node *berthv1.NUMANode) {
	title := fmt.Sprint("node ", node.GetId())
	if node.GetId() < 0 {
		title = "no node"
	}
	var cpus, memory string
	if allocatable, all := setOf(node.GetAllocatableCpus()).Len(), setOf(node.GetCpus()).Len(); d.pins && all > 0 {
		cpus = fmt.Sprintf("%d of %d CPUs free", setOf(node.GetFreeCpus()).Len(), allocatable)
	} else if all > 0 {
		cpus = fmt.Sprint(all, " CPUs")
	}
	if at := slices.IndexFunc(node.GetMemory(), isRegular); at >= 0 {
		memory = bar(node.GetMemory()[at], Size)
	}
	d.add(bold.Styled(fmt.Sprintf("%-9s", title)) + fmt.Sprintf("%-22s", cpus) + memory)
}

func isRegular(amount *berthv1.Amount) bool { return amount.GetResourceName() == "memory" }

func bar(amount *berthv1.Amount, format func(int64) string) string {
	all := max(amount.GetAllocatable(), 0)
	free := min(max(amount.GetFree(), 0), all)
	// It is empty, or full, only if the amount is.
	cells := int(barCells*float64(all-free)/float64(max(all, 1)) + 0.5)
	cells = min(max(cells, int(min(all-free, 1))), barCells-int(min(free, 1)))
	return fmt.Sprintf(
		"[%s%s] %s of %s free",
		strings.Repeat("#", cells), faint.Styled(strings.Repeat(freeMark, barCells-cells)), format(free), format(all),
	)
}

// cpus draws a word for each core, and a phrase for each L3 group, which starts with its lowest CPU.
func (d *drawing) cpus(node *berthv1.NUMANode, cores, groups []topology.Set) {
	left, allocatable := setOf(node.GetCpus()), setOf(node.GetAllocatableCpus())
	line, used := "", 0
	for _, group := range append(slices.Clip(groups), left) {
		if group = group.Intersect(left); group.IsEmpty() {
			continue
		}
		left = left.Minus(group)
		parts := coresIn(group, cores)
		if used > 0 && used+labelWidth+group.Len()+len(parts) > d.width {
			d.add(line)
			line, used = "", 0
		}
		line, used = line+faint.Styled(fmt.Sprintf("%*d:", labelWidth-1, group.Next(0))), used+labelWidth
		for _, core := range parts {
			if used+1+core.Len() > d.width {
				d.add(line)
				line, used = strings.Repeat(" ", labelWidth), labelWidth
			}
			line, used = line+" ", used+1+core.Len()
			for cpu := range core.All() {
				line += d.markOf(cpu, allocatable)
			}
		}
	}
	if used > 0 {
		d.add(line)
	}
}

// labelWidth leaves room for a CPU id of four digits, a colon, and a space before.
const labelWidth = 6

// coresIn makes a core of each CPU that is in none.
func coresIn(group topology.Set, cores []topology.Set) (parts []topology.Set) {
	for _, core := range cores {
		if core.Intersects(group) {
			parts, group = append(parts, core.Intersect(group)), group.Minus(core)
		}
	}
	for cpu := range group.All() {
		parts = append(parts, topology.NewSet(cpu))
	}
	return parts
}

func (d *drawing) markOf(cpu int, allocatable topology.Set) string {
	switch owner := d.ofCPU[cpu]; {
	case owner != nil:
		return owner.mark
	case d.pins && !allocatable.Has(cpu):
		return faint.Styled(reservedMark)
	default:
		return freeMark
	}
}

func (d *drawing) row(name, picture string) {
	name = Printable(name)
	d.add("  " + name + strings.Repeat(" ", max(29-ansi.StringWidth(name), 1)) + picture)
}

// kinds names the CPUs that are no performance ones, and memory that is not normal.
func (d *drawing) kinds(node *berthv1.NUMANode) {
	machine := d.GetMachine()
	kinds := [][2]string{{"efficient", machine.GetEfficientCpus()}, {"isolated", machine.GetIsolatedCpus()}}
	for _, kind := range kinds {
		cpus := setOf(kind[1]).Intersect(setOf(node.GetCpus()))
		if cpus.IsEmpty() {
			continue
		}
		text := cpus.String()
		if d.pins {
			text += fmt.Sprintf("  %d free", cpus.Intersect(setOf(node.GetFreeCpus())).Len())
		}
		d.row(kind[0]+" CPUs", text)
	}
	if setOf(machine.GetMovableOnlyNodes()).Has(int(node.GetId())) {
		d.row("no normal memory", "it serves only together with another node")
	}
}

func (d *drawing) rootPorts(node *berthv1.NUMANode) {
	for _, port := range node.GetRootPorts() {
		name := port.GetPath()
		for _, amount := range port.GetDevices() {
			resource := Printable(amount.GetResourceName())
			d.row(name, fmt.Sprintf("%s  %d of %d free", resource, amount.GetFree(), amount.GetAllocatable()))
			name = ""
		}
	}
}

func (d *drawing) amounts(node *berthv1.NUMANode) {
	for _, amount := range node.GetMemory() {
		if !isRegular(amount) {
			d.row(amount.GetResourceName(), bar(amount, Size))
		}
	}
	for _, amount := range node.GetDevices() {
		resource := amount.GetResourceName()
		var marks []string
		for _, o := range d.owners {
			count := min(o.devicesOn(node.GetId(), resource), maxDeviceMarks+1)
			marks = append(marks, slices.Repeat([]string{o.mark}, count)...)
		}
		free := max(amount.GetFree(), 0)
		if free > int64(maxDeviceMarks-len(marks)) {
			d.row(resource, bar(amount, func(count int64) string { return strconv.FormatInt(count, 10) }))
			continue
		}
		picture := strings.Join(marks, "") + strings.Repeat(freeMark, int(free))
		d.row(resource, fmt.Sprintf("%s  %d of %d free", picture, free, amount.GetAllocatable()))
	}
}

func idList(ids []int64) string { return SetOfIDs(ids).String() }

// SetOfIDs is for ids that come from a server, and leaves out those that no machine has.
func SetOfIDs(ids []int64) cpuset.CPUSet {
	var list []int
	for _, id := range ids {
		if id >= 0 && id < topology.MaxCPUs {
			list = append(list, int(id))
		}
	}
	return cpuset.New(list...)
}
