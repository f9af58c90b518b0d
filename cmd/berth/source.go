package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/cmd/berth/internal/capture"
	"github.com/berth/berth/cmd/berth/internal/machines"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

const (
	sysfsUsage   = "a folder, .tar.gz or .tar.bz2 that holds sys/"
	captureUsage = "a file from berth capture"
)

// nodeFiles describe an empty node that does not run.
type nodeFiles struct{ config, dropIns, classes, sysfs, machine string }

var nodeFileFlags = []string{"config", "config-dir", "berth-config", "sysfs", "machine"}

// nodeFlags cannot be given together with any of the rivals, which must be defined already.
func nodeFlags(cmd *cobra.Command, rivals ...string) *nodeFiles {
	var f nodeFiles
	const fallback = "static CPUs and memory, best-effort, 1 CPU and 100Mi reserved"
	flags := cmd.Flags()
	flags.StringVar(
		&f.config, "config", "", "a KubeletConfiguration, or an object with one inside (default: "+fallback+")",
	)
	flags.StringVar(&f.dropIns, "config-dir", "", "a folder of .conf files to lay over it, as the kubelet does")
	flags.StringVar(&f.classes, "berth-config", "", "a BerthConfiguration, which defines classes")
	flags.StringVar(&f.sysfs, "sysfs", "/", sysfsUsage)
	flags.StringVar(
		&f.machine, "machine", "", "a description of a machine and its devices, or a capture to take them from",
	)
	cmd.MarkFlagsMutuallyExclusive("sysfs", "machine")
	for _, rival := range rivals {
		for _, name := range nodeFileFlags {
			cmd.MarkFlagsMutuallyExclusive(rival, name)
		}
	}
	return &f
}

func (f *nodeFiles) view(cmd *cobra.Command) (*planner.View, error) {
	hardware, err := f.hardware()
	if err != nil {
		return nil, badInput{err}
	}
	config, err := f.policies(cmd, hardware.Machine)
	if err == nil && f.classes != "" {
		config.Classes, err = berthconfig.Load(f.classes)
	}
	if err != nil {
		return nil, badInput{err}
	}
	config.Machine = hardware.Machine
	view, err := planner.New(config.ForPlanner())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", berth.ErrInvalidConfig, err)
	}
	warn(cmd, slices.Concat(missingFiles(config.Machine), view.Ignored()))
	return view.Assemble(ledger.Parts{Inventories: hardware.Devices})
}

func (f *nodeFiles) hardware() (machines.Hardware, error) {
	if f.machine != "" {
		return machines.Load(f.machine)
	}
	machine, err := capture.Discover(f.sysfs)
	return machines.Hardware{Machine: machine}, err
}

func (f *nodeFiles) policies(cmd *cobra.Command, machine *topology.Machine) (berth.Config, error) {
	if f.config == "" && f.dropIns == "" {
		return defaultPolicies(machine), nil
	}
	config, ignored, err := kubeletconfig.LoadWithDropIns(f.config, f.dropIns)
	for _, file := range ignored {
		warn(cmd, []string{file + " is ignored, as by a kubelet, since its name does not end in .conf"})
	}
	pins := config.CPU.Policy == cpumanager.PolicyStatic || config.Memory.Policy == memorymanager.PolicyStatic
	if err == nil && !pins {
		warn(cmd, []string{"the configuration pins nothing: neither its CPU policy nor its memory policy is static"})
	}
	return config, err
}

// defaultPolicies are not the kubelet's own, which pin nothing, and would leave nothing to show.
func defaultPolicies(machine *topology.Machine) berth.Config {
	config := berth.Config{
		CPU:       cpumanager.Config{Policy: cpumanager.PolicyStatic, ReservedCount: 1},
		Alignment: topology.Alignment{Policy: topology.PolicyBestEffort},
	}
	at := slices.IndexFunc(machine.Nodes, func(node topology.Node) bool { return node.Memory > 0 })
	if at >= 0 && machine.MissingMeminfo == "" {
		limits := v1.ResourceList{v1.ResourceMemory: resource.MustParse("100Mi")}
		config.Memory.Policy = memorymanager.PolicyStatic
		config.Memory.Reserved = []memorymanager.Reservation{{Node: machine.Nodes[at].ID, Limits: limits}}
	}
	return config
}

func loadCapture(path string) (*planner.View, error) {
	view, err := document.Load(path, capture.Parse)
	if err != nil {
		return nil, badInput{err}
	}
	return view, nil
}
