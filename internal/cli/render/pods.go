package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/apiskew"
)

// Pods has a row for each container, and one for each pod's own allocation. A kubelet does not say how they
// are aligned, so there the state is nil.
func Pods(pods []*api.PodResources, state *berthv1.State) string {
	described := map[[2]string]*berthv1.Pod{}
	for _, pod := range state.GetPods() {
		if names := pod.GetResources(); pod.GetListed() {
			described[[2]string{names.GetNamespace(), names.GetName()}] = pod
		}
	}
	rows := [][]string{{"NAMESPACE", "POD", "CLASS", "CONTAINER", "CPUS", "MEMORY", "DEVICES", "ALIGNMENT"}}
	for _, pod := range SortedByName(pods) {
		more := described[[2]string{pod.GetNamespace(), pod.GetName()}]
		for _, c := range partsOf(pod) {
			row := []string{pod.GetNamespace(), pod.GetName(), more.GetClass(), cmp.Or(c.GetName(), "(pod)")}
			devices := strings.TrimSpace(deviceEntries(c.GetDevices()) + " " + claimed(c.GetDynamicResources()))
			row = append(row, idList(c.GetCpuIds()), memory(c.GetMemory()), devices, alignmentIn(more, c.GetName()))
			rows = append(rows, row)
		}
	}
	return Table("", withoutUnused("CLASS", rows))
}

// partsOf returns a pod's containers. If the pod has an allocation of its own, that comes first, without a name.
func partsOf(pod *api.PodResources) (parts []*api.ContainerResources) {
	if own := apiskew.PodLevel(pod); own != nil {
		parts = append(parts, own)
	}
	return append(parts, pod.GetContainers()...)
}

// MemoryOf counts no memory twice: a pod's own allocation includes its containers'.
func MemoryOf(pod *api.PodResources) (blocks []*api.ContainerMemory) {
	if own := apiskew.PodLevel(pod).GetMemory(); len(own) > 0 {
		return own
	}
	for _, c := range pod.GetContainers() {
		blocks = append(blocks, c.GetMemory()...)
	}
	return blocks
}

// SortedByName returns a sorted copy.
func SortedByName(pods []*api.PodResources) []*api.PodResources {
	return slices.SortedFunc(slices.Values(pods), func(a, b *api.PodResources) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
}

func alignmentIn(pod *berthv1.Pod, container string) string {
	for _, a := range pod.GetAlignments() {
		if a.GetContainer() == container {
			return alignmentOf(a).String()
		}
	}
	return ""
}

func memory(blocks []*api.ContainerMemory) string {
	var parts []string
	for _, block := range blocks {
		nodes := idList(NodesOf(block.GetTopology()))
		amount := Size(int64(block.GetSize()))
		if block.GetMemoryType() != "memory" {
			amount += " " + block.GetMemoryType()
		}
		parts = append(parts, fmt.Sprintf("%s on node %s", amount, nodes))
	}
	return strings.Join(parts, ", ")
}

func deviceEntries(entries []*api.ContainerDevices) string {
	ids := map[string][]string{}
	for _, entry := range entries {
		ids[entry.GetResourceName()] = append(ids[entry.GetResourceName()], entry.GetDeviceIds()...)
	}
	return devices(ids)
}

func claimed(claims []*api.DynamicResource) string {
	ids := map[string][]string{}
	for _, claim := range claims {
		for _, device := range claim.GetClaimResources() {
			ids[device.GetDriverName()] = append(ids[device.GetDriverName()], device.GetDeviceName())
		}
	}
	return devices(ids)
}

func devices[R ~string](ids map[R][]string) string {
	var parts []string
	for _, resource := range slices.Sorted(maps.Keys(ids)) {
		parts = append(parts, fmt.Sprintf("%s=%s", resource, strings.Join(sets.List(sets.New(ids[resource]...)), ",")))
	}
	return strings.Join(parts, " ")
}

// PodName is namespace/name, or the UID of a pod without a name.
func PodName(pod *berthv1.Pod) string {
	if pod.GetResources().GetName() == "" {
		return Printable(pod.GetUid())
	}
	return Printable(pod.GetResources().GetNamespace() + "/" + pod.GetResources().GetName())
}

// Details returns a pod's name and state, and then a line for each thing that it has.
func Details(pod *berthv1.Pod) []string {
	title := bold.Styled(PodName(pod))
	if pod.GetClass() != "" {
		title += "  class " + Printable(pod.GetClass())
	}
	if pod.GetPhase() != berthv1.Phase_PHASE_UNSPECIFIED {
		title += "  " + strings.ToLower(strings.TrimPrefix(pod.GetPhase().String(), "PHASE_"))
	}
	lines := []string{title, "  UID " + Printable(pod.GetUid())}
	for _, c := range partsOf(pod.GetResources()) {
		text := joined(
			labelled("CPUs", idList(c.GetCpuIds())), labelled("memory", memory(c.GetMemory())),
			deviceEntries(c.GetDevices()), claimed(c.GetDynamicResources()), alignmentIn(pod, c.GetName()),
		)
		lines = append(lines, Printable("  "+cmp.Or(c.GetName(), "(pod)")+": "+cmp.Or(text, "nothing of its own")))
	}
	return lines
}

// Holdings describes on one line what a container or a pod has to itself.
func Holdings[R ~string](cpus, mems string, deviceIDs map[R][]string) string {
	return joined(labelled("CPUs", cpus), labelled("memory on node", mems), devices(deviceIDs))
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
