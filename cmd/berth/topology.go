package main

import (
	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/cli/capture"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/nodefiles"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/topology"
)

func topologyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "topology", Short: "Show a machine as Berth sees it", Args: cobra.NoArgs}
	sysfs := cmd.Flags().String("sysfs", "/", sysfsUsage)
	captured := cmd.Flags().String("capture", "", captureUsage)
	cmd.MarkFlagsMutuallyExclusive("sysfs", "capture")
	output := command.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		machine, err := machineOf(*sysfs, *captured)
		if err != nil {
			return err
		}
		command.Warn(cmd, nodefiles.MissingFiles(machine)...)
		return command.Show(output, summarize(machine), func() string { return render.Machine(machine, output.NewPicture()) })
	}
	return cmd
}

func machineOf(sysfs, captured string) (*topology.Machine, error) {
	if captured == "" {
		return capture.Discover(sysfs)
	}
	view, err := loadCapture(captured)
	if err != nil {
		return nil, err
	}
	return view.Config().Machine, nil
}

type machineSummary struct {
	OnlineCPUs int           `json:"onlineCPUs"`
	Cores      int           `json:"cores"`
	Sockets    int           `json:"sockets"`
	L3Groups   int           `json:"l3Groups"`
	Nodes      []nodeSummary `json:"nodes"`

	// CPUKinds has a list for each kind that there is.
	CPUKinds       map[topology.CPUKind]string `json:"cpuKinds"`
	PCI            []pciSummary                `json:"pci,omitempty"`
	MissingMeminfo string                      `json:"missingMeminfo,omitempty"`
}

type pciSummary struct {
	Path  topology.PCIPath `json:"path"`
	Node  int              `json:"node"`
	Class uint8            `json:"class"`
}

type nodeSummary struct {
	ID          int                       `json:"id"`
	CPUs        string                    `json:"cpus"`
	MemoryBytes int64                     `json:"memoryBytes"`
	HugePages   map[v1.ResourceName]int64 `json:"hugePages,omitempty"` // how many of each size
	Distances   []int                     `json:"distances,omitempty"`
	MovableOnly bool                      `json:"movableOnly,omitempty"`
}

func summarize(m *topology.Machine) machineSummary {
	summary := machineSummary{OnlineCPUs: m.CPUs.Size(), Cores: len(m.Cores), Sockets: len(m.Sockets), L3Groups: len(m.Caches)}
	for _, node := range m.Nodes {
		counts := map[v1.ResourceName]int64{}
		for _, pages := range node.HugePages {
			counts[pages.Resource()] = pages.Count
		}
		summary.Nodes = append(summary.Nodes, nodeSummary{
			ID:          node.ID,
			CPUs:        node.CPUs.String(),
			MemoryBytes: node.Memory,
			HugePages:   counts,
			Distances:   node.Distances,
			MovableOnly: node.MovableOnly,
		})
	}
	summary.MissingMeminfo = m.MissingMeminfo
	summary.CPUKinds = map[topology.CPUKind]string{}
	for _, kind := range topology.CPUKinds() {
		if cpus := m.CPUsOf(kind); !cpus.IsEmpty() {
			summary.CPUKinds[kind] = cpus.String()
		}
	}
	for _, device := range m.PCI {
		summary.PCI = append(summary.PCI, pciSummary(device))
	}
	return summary
}
