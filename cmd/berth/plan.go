package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/cmd/berth/internal/capture"
	"github.com/berth/berth/cmd/berth/internal/manifests"
	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

func planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f PATH...",
		Short: "Place manifests on a machine, and show each container's place or its refusal",
		Long: `Place pods, in order, on an empty machine. A path is a YAML or JSON file, a folder, or - for standard input.
Deployments, StatefulSets, DaemonSets and Jobs count with their replicas; other kinds are skipped.
It exits 1 if any pod is refused, and 2 if a file is malformed.`,
	}
	paths := cmd.Flags().StringArrayP("filename", "f", nil, "the manifests; further paths may follow")
	configFile := cmd.Flags().String("config", "", "a KubeletConfiguration (default: static CPUs and memory, best-effort, 1 CPU and 100Mi reserved)")
	sysfs := cmd.Flags().String("sysfs", "/", "a folder or .tar.gz that holds sys/")
	output := formatFlag(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("filename"))
	cmd.RunE = func(cmd *cobra.Command, more []string) error {
		pods, notices, err := manifests.Read(slices.Concat(*paths, more), cmd.InOrStdin())
		if warn(cmd, notices); err != nil {
			return err
		}
		if len(pods) == 0 {
			warn(cmd, []string{"there are no pods to place"})
		}
		config, err := planConfig(*configFile, *sysfs)
		if err != nil {
			return badInput{err}
		}
		plan, err := placeOnEmpty(cmd.Context(), config, pods)
		if err != nil {
			return err
		}
		warn(cmd, plan.Notices)
		if *output == formatText {
			err = render.Placements(cmd.OutOrStdout(), plan)
		} else {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			err = encoder.Encode(plan)
		}
		if refused := plan.Refused(); err == nil && refused > 0 {
			return fmt.Errorf("%d of %d pods are refused", refused, len(pods))
		}
		return err
	}
	return cmd
}

func planConfig(file, sysfs string) (config berth.Config, err error) {
	machine, err := capture.Discover(sysfs)
	if err != nil {
		return berth.Config{}, err
	}
	if file != "" {
		config, err = kubeletconfig.Load(file)
		config.Machine = machine
		return config, err
	}
	// The kubelet's own defaults pin nothing, and would leave nothing to show.
	config = berth.Config{
		Machine:   machine,
		CPU:       cpumanager.Config{Policy: cpumanager.PolicyStatic, ReservedCount: 1},
		Alignment: topology.Alignment{Policy: topology.PolicyBestEffort},
	}
	if at := slices.IndexFunc(machine.Nodes, func(node topology.Node) bool { return node.Memory > 0 }); at >= 0 {
		reserved := memorymanager.Reservation{Node: machine.Nodes[at].ID, Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("100Mi")}}
		config.Memory = memorymanager.Config{Policy: memorymanager.PolicyStatic, Reserved: []memorymanager.Reservation{reserved}}
	}
	return config, nil
}

func placeOnEmpty(ctx context.Context, config berth.Config, pods []*v1.Pod) (plan render.Plan, err error) {
	if config.StateDir, err = os.MkdirTemp("", "berth"); err != nil {
		return render.Plan{}, err
	}
	defer os.RemoveAll(config.StateDir)
	config.FS = dryRun{}
	node, err := berth.Open(klog.NewContext(ctx, klog.Logger{}), config)
	if err != nil {
		return render.Plan{}, err
	}
	defer node.Close()

	plan = render.Plan{Pods: []render.Placement{}, Notices: node.Report().Ignored}
	extended := sets.New[v1.ResourceName]()
	for _, pod := range pods {
		grant, err := node.Admit(ctx, pod)
		refusal, refused := errors.AsType[*berth.Refusal](err)
		if err != nil && !refused {
			return render.Plan{}, err
		}
		plan.Pods = append(plan.Pods, render.NewPlacement(pod, grant, refusal))
		if request, err := state.NewPod(pod); err == nil {
			for _, c := range request.Containers {
				for _, devices := range c.Demand.Devices {
					extended.Insert(devices.Resource)
				}
			}
		}
	}
	for _, name := range sets.List(extended) {
		plan.Notices = append(plan.Notices, fmt.Sprintf("%s is not placed: only a live node knows its devices", name))
	}
	plan.Shared = node.SharedCPUs().String()
	return plan, nil
}
