package render

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"k8s.io/apimachinery/pkg/util/sets"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/topology"
)

const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

// palette is the terminal's own, so that it suits light and dark themes.
var palette = []ansi.Color{ansi.Cyan, ansi.Magenta, ansi.Green, ansi.Yellow, ansi.Blue, ansi.Red}

// An owner is a pod with CPUs or devices, which the picture marks.
type owner struct {
	*berthv1.Pod
	mark    string
	cpus    topology.Set
	devices []*api.ContainerDevices
	nodes   sets.Set[int64]
}

func newOwner(pod *berthv1.Pod, nodeCPUs map[int64]topology.Set) *owner {
	o := &owner{Pod: pod, cpus: setOf(pod.GetCpus()), nodes: sets.New[int64]()}
	for id, cpus := range nodeCPUs {
		if cpus.Intersects(o.cpus) {
			o.nodes.Insert(id)
		}
	}
	for _, c := range pod.GetResources().GetContainers() {
		for _, entry := range c.GetDevices() {
			o.devices = append(o.devices, entry)
			o.nodes.Insert(NodesOf(entry.GetTopology())...)
		}
	}
	return o
}

// NodesOf returns -1 for no topology.
func NodesOf(topology *api.TopologyInfo) (ids []int64) {
	for _, node := range topology.GetNodes() {
		ids = append(ids, node.GetID())
	}
	if ids == nil {
		return []int64{-1}
	}
	return ids
}

func (o *owner) devicesOn(node int64, resource string) (count int) {
	for _, entry := range o.devices {
		if entry.GetResourceName() == resource && slices.Contains(NodesOf(entry.GetTopology()), node) {
			count += len(entry.GetDeviceIds())
		}
	}
	return count
}

// assignMarks gives each owner a mark of its own. When those run out, pods share one, if possible across different nodes.
func (p *Picture) assignMarks(state *berthv1.State) (owners []*owner) {
	nodeCPUs := map[int64]topology.Set{}
	for _, node := range state.GetCapacity().GetNodes() {
		nodeCPUs[node.GetId()] = setOf(node.GetCpus())
	}
	marks, users := map[string]int{}, make([][]*owner, len(alphabet))
	take := func(o *owner, mark int) {
		marks[o.GetUid()], users[mark] = mark, append(users[mark], o)
		o.mark = ansi.Style{}.Bold().ForegroundColor(palette[mark%len(palette)]).Styled(alphabet[mark : mark+1])
	}
	for _, pod := range state.GetPods() {
		if o := newOwner(pod, nodeCPUs); !o.cpus.IsEmpty() || len(o.devices) > 0 {
			owners = append(owners, o)
			if mark, had := p.marks[o.GetUid()]; had {
				take(o, mark)
			}
		}
	}
	for _, o := range owners {
		if o.mark != "" {
			continue
		}
		costs := make([]int, len(alphabet))
		for mark, others := range users {
			if costs[mark] = len(others); slices.ContainsFunc(others, func(other *owner) bool { return other.nodes.HasAny(o.nodes.UnsortedList()...) }) {
				costs[mark] += len(owners)
			}
		}
		take(o, slices.Index(costs, slices.Min(costs)))
	}
	p.marks = marks
	return owners
}

func (d *drawing) legend() {
	d.add("")
	key := "Each word is a core, and each number starts an L3 group."
	if d.pins {
		key += "  " + freeMark + " shared  " + reservedMark + " reserved"
	}
	d.add(faint.Styled(key))
	nameWidth := 0
	for _, o := range d.owners {
		nameWidth = max(nameWidth, ansi.StringWidth(PodName(o.Pod)))
	}
	nameWidth = min(nameWidth, d.width/2)
	for _, o := range d.owners {
		name := shortened(PodName(o.Pod), nameWidth)
		line := o.mark + " " + name + strings.Repeat(" ", nameWidth-ansi.StringWidth(name))
		for _, part := range o.holdings() {
			if ansi.StringWidth(line)+2+ansi.StringWidth(part) > d.width {
				d.add(line)
				line = "  "
			}
			line += "  " + part
		}
		d.add(line)
	}
	if others := len(d.GetPods()) - len(d.owners); others > 0 {
		d.add(fmt.Sprintf("%s pods without CPUs or devices of their own: %d", freeMark, others))
		d.classesOfOthers()
	}
}

// classesOfOthers counts the pods that have no line of their own.
func (d *drawing) classesOfOthers() {
	counts := map[string]int{}
	for _, pod := range d.GetPods() {
		counts[pod.GetClass()]++
	}
	for _, o := range d.owners {
		counts[o.GetClass()]--
	}
	for _, class := range slices.Sorted(maps.Keys(counts)) {
		if class != "" && counts[class] > 0 {
			d.add(fmt.Sprintf("    of class %s: %d", Printable(class), counts[class]))
		}
	}
}

// shortened keeps a name's end, which is what tells replicas apart.
func shortened(name string, width int) string {
	if ansi.StringWidth(name) <= width {
		return name
	}
	runes := []rune(name)
	for runes = runes[max(len(runes)-width, 0):]; ansi.StringWidth(string(runes)) >= width; {
		runes = runes[1:]
	}
	return "<" + string(runes)
}

func (o *owner) holdings() (parts []string) {
	if phase := o.GetPhase(); phase == berthv1.Phase_PHASE_ADMITTING || phase == berthv1.Phase_PHASE_TERMINATING {
		parts = append(parts, "("+strings.ToLower(strings.TrimPrefix(phase.String(), "PHASE_"))+")")
	}
	if o.GetClass() != "" {
		parts = append(parts, "class "+Printable(o.GetClass()))
	}
	if !o.cpus.IsEmpty() {
		parts = append(parts, "CPUs "+o.cpus.String())
	}
	var bytes int64
	for _, block := range MemoryOf(o.GetResources()) {
		bytes += int64(block.GetSize())
	}
	if bytes > 0 {
		parts = append(parts, Size(bytes))
	}
	if len(o.devices) > 0 {
		parts = append(parts, Printable(deviceEntries(o.devices)))
	}
	return parts
}
