package render

import (
	"cmp"
	"slices"
	"strings"

	berthv1 "github.com/berth/berth/api/v1"
)

// PodName is namespace/name, or the UID of a pod without a name.
func PodName(pod *berthv1.Pod) string { return (&owner{Pod: pod}).name() }

// Details returns a pod's name and state, and then a line for each thing that it has.
func Details(pod *berthv1.Pod) []string {
	title := bold.Render(PodName(pod))
	if pod.GetClass() != "" {
		title += "  class " + Printable(pod.GetClass())
	}
	if pod.GetPhase() != berthv1.Phase_PHASE_UNSPECIFIED {
		title += "  " + strings.ToLower(strings.TrimPrefix(pod.GetPhase().String(), "PHASE_"))
	}
	lines := []string{title, "  UID " + Printable(pod.GetUid())}
	add := func(container string, parts ...string) {
		text := joined(append(parts, alignmentIn(pod, container))...)
		lines = append(lines, Printable("  "+cmp.Or(container, "(pod)")+": "+cmp.Or(text, "nothing of its own")))
	}
	resources := pod.GetResources()
	if len(resources.GetCpuIds())+len(resources.GetMemory()) > 0 {
		add("", labelled("CPUs", idList(resources.GetCpuIds())), labelled("memory", memory(resources.GetMemory())))
	}
	for _, c := range resources.GetContainers() {
		cpus := labelled("CPUs", idList(c.GetCpuIds()))
		devices := deviceEntries(c.GetDevices())
		add(c.GetName(), cpus, labelled("memory", memory(c.GetMemory())), devices, claimed(c.GetDynamicResources()))
	}
	return lines
}

func holdings(cpus, mems, devices string) string {
	return joined(labelled("CPUs", cpus), labelled("memory on node", mems), devices)
}

func labelled(label, value string) string {
	if value == "" {
		return ""
	}
	return label + " " + value
}

// joined leaves out the parts that are empty.
func joined(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}
