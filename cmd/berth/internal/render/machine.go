package render

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/messages"
	"github.com/berth/berth/topology"
)

// Machine writes a summary, a row for each NUMA node, the PCI devices, and the picture.
func Machine(out io.Writer, m *topology.Machine, picture *Picture) error {
	_, err := fmt.Fprintf(out, "CPUs: %d   cores: %d   L3 groups: %d   sockets: %d   NUMA nodes: %d\n\n",
		m.CPUs.Size(), len(m.Cores), len(m.Caches), len(m.Sockets), len(m.Nodes))
	if err != nil {
		return err
	}
	rows := [][]string{{"NODE", "MEMORY", "HUGE PAGES", "CPUS"}}
	unplaced, capacity := m.CPUs, &berthv1.Capacity{}
	for _, node := range m.Nodes {
		var pools []string
		for _, pages := range node.HugePages {
			if pages.Count > 0 {
				pools = append(pools, fmt.Sprintf("%d x %s", pages.Count, size(pages.Size)))
			}
		}
		memory := size(node.Memory)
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
	if err := table(out, "", append(rows, nil)); err != nil {
		return err
	}
	if devices := pciRows(m.PCI); devices != nil {
		rows = append([][]string{{"NODE", "CLASS", "PCI PATH"}}, devices...)
		if err := table(out, "", append(rows, nil)); err != nil {
			return err
		}
	}
	return picture.Draw(out, &berthv1.State{Machine: messages.Machine(m), Capacity: capacity})
}
