package render

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	berthv1 "github.com/berth/berth/api/v1"
)

// Pods writes a row for each container, and one for each pod's own allocation. A kubelet does not say how they
// are aligned, so there the state is nil.
func Pods(out io.Writer, pods []*api.PodResources, state *berthv1.State) error {
	described := map[[2]string]*berthv1.Pod{}
	for _, pod := range state.GetPods() {
		if names := pod.GetResources(); pod.GetListed() {
			described[[2]string{names.GetNamespace(), names.GetName()}] = pod
		}
	}
	rows := [][]string{{"NAMESPACE", "POD", "CLASS", "CONTAINER", "CPUS", "MEMORY", "DEVICES", "ALIGNMENT"}}
	for _, pod := range SortedByName(pods) {
		more := described[[2]string{pod.GetNamespace(), pod.GetName()}]
		add := func(container string, cpus []int64, blocks []*api.ContainerMemory, devices string) {
			row := []string{pod.GetNamespace(), pod.GetName(), more.GetClass(), cmp.Or(container, "(pod)")}
			rows = append(rows, append(row, idList(cpus), memory(blocks), devices, alignmentIn(more, container)))
		}
		if len(pod.GetCpuIds())+len(pod.GetMemory()) > 0 {
			add("", pod.GetCpuIds(), pod.GetMemory(), "")
		}
		for _, c := range pod.GetContainers() {
			devices := deviceEntries(c.GetDevices()) + " " + claimed(c.GetDynamicResources())
			add(c.GetName(), c.GetCpuIds(), c.GetMemory(), strings.TrimSpace(devices))
		}
	}
	return table(out, "", withoutUnused("CLASS", rows))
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
		amount := size(int64(block.GetSize()))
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
