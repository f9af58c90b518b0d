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
	pods = slices.SortedFunc(slices.Values(pods), func(a, b *api.PodResources) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	alignments := alignmentsIn(state)
	classes := classesIn(state)
	rows := [][]string{{"NAMESPACE", "POD", "CLASS", "CONTAINER", "CPUS", "MEMORY", "DEVICES", "ALIGNMENT"}}
	for _, pod := range pods {
		add := func(container string, cpus []int64, blocks []*api.ContainerMemory, devices string) {
			key := containerKey{pod.GetNamespace(), pod.GetName(), container}
			name := cmp.Or(container, "(pod)")
			class := classes[containerKey{namespace: key.namespace, pod: key.pod}]
			row := []string{key.namespace, key.pod, class, name, idList(cpus), memory(blocks), devices}
			rows = append(rows, append(row, alignments[key].String()))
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

type containerKey struct{ namespace, pod, container string }

func alignmentsIn(state *berthv1.State) map[containerKey]Alignment {
	alignments := map[containerKey]Alignment{}
	for _, pod := range state.GetPods() {
		for _, a := range pod.GetAlignments() {
			if names := pod.GetResources(); pod.GetListed() {
				alignments[containerKey{names.GetNamespace(), names.GetName(), a.GetContainer()}] = alignmentOf(a)
			}
		}
	}
	return alignments
}

// classesIn has keys without a container.
func classesIn(state *berthv1.State) map[containerKey]string {
	classes := map[containerKey]string{}
	for _, pod := range state.GetPods() {
		if names := pod.GetResources(); pod.GetListed() {
			classes[containerKey{namespace: names.GetNamespace(), pod: names.GetName()}] = pod.GetClass()
		}
	}
	return classes
}

func memory(blocks []*api.ContainerMemory) string {
	var parts []string
	for _, block := range blocks {
		var nodes []int64
		for _, node := range block.GetTopology().GetNodes() {
			nodes = append(nodes, node.GetID())
		}
		amount := size(int64(block.GetSize()))
		if block.GetMemoryType() != "memory" {
			amount += " " + block.GetMemoryType()
		}
		parts = append(parts, fmt.Sprintf("%s on node %s", amount, idList(nodes)))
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
