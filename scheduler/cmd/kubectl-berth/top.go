package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/scheduler/internal/room"
	"github.com/berth/berth/scheduler/internal/snapshot"
	"github.com/berth/berth/scheduler/internal/views"
)

func topCommand(kube kubeFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top [NODE]",
		Short: "Show what each node has free on each NUMA node, or draw one node",
		Args:  cobra.MaximumNArgs(1),
	}
	var (
		survey room.Survey
		query  snapshot.Query
	)
	memory := resource.QuantityValue{Quantity: resource.MustParse("1Gi")}
	flags := cmd.Flags()
	flags.StringVarP(&query.Selector, "selector", "l", "", "show only the nodes with these labels")
	flags.StringVar(&survey.Device, "device", "", `count this resource or DRA driver, not those with "gpu" in the name`)
	flags.Int64Var(&survey.CPUsPerGPU, "cpus-per-gpu", 1, "a GPU with fewer free CPUs beside it is stranded")
	flags.Var(&memory, "memory-per-gpu", "a GPU with less free memory beside it is stranded")
	output := command.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if survey.MemoryPerGPU = memory.Value(); survey.CPUsPerGPU < 1 || survey.MemoryPerGPU < 1 {
			return command.BadInput(errors.New("--cpus-per-gpu and --memory-per-gpu must be above zero"))
		}
		query.Node = strings.TrimPrefix(strings.Join(args, ""), "node/")
		cluster, err := readNodes(cmd, kube, query)
		if err != nil {
			return err
		}
		survey.DRA = room.DRAOf(cluster)
		rooms := roomList{Nodes: make([]room.Room, len(cluster.Nodes))}
		for i, node := range cluster.Nodes {
			rooms.Nodes[i] = survey.Of(cmd.Context(), node)
		}
		return command.Show(output, rooms, func() string {
			if node := cluster.Node(query.Node); node != nil && node.View != nil {
				return rooms.table(output.Width()) + "\n" + output.NewPicture().Draw(survey.State(node)) + totalsOf(rooms.Nodes[0])
			}
			return rooms.table(output.Width()) + topLegend
		})
	}
	return cmd
}

func readNodes(cmd *cobra.Command, kube kubeFlags, query snapshot.Query) (*snapshot.Cluster, error) {
	client, err := kube.client()
	if err != nil {
		return nil, err
	}
	cluster, err := read(cmd, client, query)
	switch {
	case err != nil:
		return nil, err
	case cluster.Nodes == nil && query.Node != "":
		return nil, fmt.Errorf("there is no node %q", query.Node)
	case cluster.Nodes == nil:
		return nil, errors.New("no nodes are found")
	case cluster.HasViews():
		return cluster, nil
	case query.Node != "" || query.Selector != "":
		return nil, errors.New("of those that were asked for, " + noViews)
	default:
		return nil, errors.New(noViews)
	}
}

type roomList struct {
	Nodes []room.Room `json:"nodes"`
}

const topLegend = `
CPUS, GIB, GPUS  free on each NUMA node, or (in brackets) on the whole node
LARGEST          CPUs/GiB/GPUs of the largest pod for one NUMA node; * tainted
STRANDED         free GPUs without CPUs or memory beside them
VIEW             the node's report of its NUMA nodes
`

// table gives a name a line of its own if the row would otherwise be too wide for the terminal.
func (l roomList) table(width int) string {
	rows := l.rows()
	whole := render.Table("", rows)
	longest := 0
	for _, r := range l.Nodes {
		longest = max(longest, len(r.Node))
	}
	space := longest - render.Excess(width, whole)
	above := make([]string, len(rows))
	for i, row := range rows[1:] {
		if len(row[0]) > space && space >= len("NODE") {
			above[i+1], row[0] = row[0]+"\n", " "
		}
	}
	var text strings.Builder
	for i, line := range slices.Collect(strings.Lines(render.Table("", rows))) {
		text.WriteString(above[i] + line)
	}
	return text.String()
}

func (l roomList) rows() [][]string {
	rows := [][]string{{"NODE", "CPUS", "GIB", "GPUS", "LARGEST", "STRANDED", "VIEW"}}
	for _, r := range l.Nodes {
		var cpus, memory, gpus []string
		unplacedGPUs := r.Totals.GPUs
		for _, n := range r.NUMANodes {
			if n.CPUs != nil {
				cpus = append(cpus, number(*n.CPUs))
			}
			if n.Memory != nil {
				memory = append(memory, number(*n.Memory>>30))
			}
			gpus = append(gpus, number(n.GPUs))
			unplacedGPUs -= n.GPUs
		}
		if unplacedGPUs > 0 {
			gpus = nil
		}
		rows = append(rows, []string{
			render.Printable(r.Node),
			eachOrWhole(cpus, r.Totals.CPUs),
			eachOrWhole(memory, r.Totals.Memory>>30),
			eachOrWhole(gpus, r.Totals.GPUs),
			largestOf(r),
			number(r.StrandedGPUs),
			string(r.View),
		})
	}
	return rows
}

func number(n int64) string { return strconv.FormatInt(n, 10) }

func eachOrWhole(each []string, whole int64) string {
	if each == nil {
		return "(" + number(whole) + ")"
	}
	return strings.Join(each, "|")
}

func largestOf(r room.Room) string {
	if r.Cordoned {
		return "cordoned"
	}
	if r.Largest == nil {
		return ""
	}
	text := fmt.Sprintf("%d/%d/%d", r.Largest.CPUs, r.Largest.Memory>>30, r.Largest.GPUs)
	if r.Tainted {
		text += "*"
	}
	return text
}

func totalsOf(r room.Room) string {
	text := fmt.Sprintf("\nThe requests of all its pods leave %d CPUs and %s.\n", r.Totals.CPUs, render.Size(r.Totals.Memory))
	if r.View == views.Stale {
		text += "The view is stale, so the picture may be out of date.\n"
	}
	return text
}
