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
)

// Pods writes a row for each container, and one for each pod's own allocation.
func Pods(out io.Writer, pods []*api.PodResources) error {
	pods = slices.SortedFunc(slices.Values(pods), func(a, b *api.PodResources) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	rows := [][]string{{"NAMESPACE", "POD", "CONTAINER", "CPUS", "MEMORY", "DEVICES"}}
	for _, pod := range pods {
		if len(pod.GetCpuIds())+len(pod.GetMemory()) > 0 {
			rows = append(rows, []string{pod.GetNamespace(), pod.GetName(), "(pod)", idList(pod.GetCpuIds()), memory(pod.GetMemory()), ""})
		}
		for _, c := range pod.GetContainers() {
			rows = append(rows, []string{pod.GetNamespace(), pod.GetName(), c.GetName(), idList(c.GetCpuIds()), memory(c.GetMemory()), strings.TrimSpace(deviceEntries(c.GetDevices()) + " " + claimed(c.GetDynamicResources()))})
		}
	}
	return table(out, "", rows)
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
