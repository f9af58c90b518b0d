package render

import (
	"fmt"
	"strconv"
	"strings"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/messages"
	"github.com/berth/berth/topology"
)

// Machine has a summary, a row for each NUMA node, the PCI devices, and the picture.
func Machine(m *topology.Machine, picture *Picture) string {
	text := fmt.Sprintf("CPUs: %d   cores: %d   L3 groups: %d   sockets: %d   NUMA nodes: %d\n\n",
		m.CPUs.Size(), len(m.Cores), len(m.Caches), len(m.Sockets), len(m.Nodes))
	rows := [][]string{{"NODE", "MEMORY", "HUGE PAGES", "CPUS"}}
	unplaced, capacity := m.CPUs, &berthv1.Capacity{}
	for _, node := range m.Nodes {
		var pools []string
		for _, pages := range node.HugePages {
			if pages.Count > 0 {
				pools = append(pools, fmt.Sprintf("%d x %s", pages.Count, Size(pages.Size)))
			}
		}
		memory := Size(node.Memory)
		if node.Memory == 0 && m.MissingMeminfo != "" {
			memory = "unknown"
		}
		rows = append(rows, []string{strconv.Itoa(node.ID), memory, strings.Join(pools, ", "), node.CPUs.String()})
		capacity.Nodes = append(capacity.Nodes, &berthv1.NUMANode{Id: int64(node.ID), Cpus: node.CPUs.String()})
		unplaced = unplaced.Difference(node.CPUs)
	}
	if !unplaced.IsEmpty() {
		rows = append(rows, []string{"none", "", "", unplaced.String()})
		capacity.Nodes = append(capacity.Nodes, &berthv1.NUMANode{Id: ledger.NoNode, Cpus: unplaced.String()})
	}
	text += Table("", rows) + "\n"
	if devices := pciRows(m.PCI); devices != nil {
		text += Table("", append([][]string{{"NODE", "CLASS", "PCI PATH"}}, devices...)) + "\n"
	}
	return text + picture.Draw(&berthv1.State{Machine: messages.Machine(m), Capacity: capacity})
}

// pciClasses are those of the devices that pods ask for.
var pciClasses = map[uint8]string{
	0x01: "storage",
	0x02: "network",
	0x03: "display",
	0x0b: "processor",
	0x12: "accelerator",
}

// pciRows has one row for the devices of a class on each bus, such as a NIC and its virtual functions.
func pciRows(devices []topology.PCIDevice) (rows [][]string) {
	type kind struct {
		bridge topology.PCIPath
		class  uint8
	}
	counts := map[kind]int{}
	for _, device := range devices {
		counts[kind{device.Path.Bridge(), device.Class}]++
	}
	for _, device := range devices {
		key := kind{device.Path.Bridge(), device.Class}
		if counts[key] == 0 || pciClasses[device.Class] == "" {
			continue
		}
		node := ""
		if device.Node >= 0 {
			node = strconv.Itoa(device.Node)
		}
		where := string(device.Path)
		if counts[key] > 1 {
			where += fmt.Sprintf(" and %d more", counts[key]-1)
		}
		rows = append(rows, []string{node, pciClasses[device.Class], where})
		delete(counts, key)
	}
	return rows
}
