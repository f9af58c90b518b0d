package main

import (
	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/cmd/berth/internal/capture"
	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/topology"
)

func topologyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "topology", Short: "Show a machine as Berth sees it", Args: cobra.NoArgs}
	sysfs := cmd.Flags().String("sysfs", "/", "a folder or .tar.gz that holds sys/")
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		machine, err := capture.Discover(*sysfs)
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if *output == formatText {
			return render.Machine(out, machine, pictureFor(out))
		}
		return encode(encoder{out: out, format: *output}, summarize(machine))
	}
	return cmd
}

type machineSummary struct {
	OnlineCPUs int           `json:"onlineCPUs"`
	Cores      int           `json:"cores"`
	Sockets    int           `json:"sockets"`
	L3Groups   int           `json:"l3Groups"`
	Nodes      []nodeSummary `json:"nodes"`
}

type nodeSummary struct {
	ID          int                       `json:"id"`
	CPUs        string                    `json:"cpus"`
	MemoryBytes int64                     `json:"memoryBytes"`
	HugePages   map[v1.ResourceName]int64 `json:"hugePages,omitempty"` // how many of each size
	Distances   []int                     `json:"distances,omitempty"`
}

func summarize(m *topology.Machine) machineSummary {
	summary := machineSummary{OnlineCPUs: m.CPUs.Size(), Cores: len(m.Cores), Sockets: len(m.Sockets), L3Groups: len(m.Caches)}
	for _, node := range m.Nodes {
		counts := map[v1.ResourceName]int64{}
		for _, pages := range node.HugePages {
			counts[pages.Resource()] = pages.Count
		}
		summary.Nodes = append(summary.Nodes, nodeSummary{node.ID, node.CPUs.String(), node.Memory, counts, node.Distances})
	}
	return summary
}
