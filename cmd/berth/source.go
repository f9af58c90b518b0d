package main

import (
	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/capture"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/nodefiles"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/planner"
)

const (
	sysfsUsage   = "a folder, .tar.gz or .tar.bz2 that holds sys/"
	captureUsage = "a file from berth capture"
)

var nodeFileFlags = []string{"config", "config-dir", "berth-config", "sysfs", "machine"}

// nodeFlags cannot be given together with any of the rivals, which must be defined already.
func nodeFlags(cmd *cobra.Command, rivals ...string) *nodefiles.Files {
	var f nodefiles.Files
	const fallback = " (default: static CPUs and memory, best-effort, 1 CPU and 100Mi reserved)"
	flags := cmd.Flags()
	flags.StringVar(&f.Config, "config", "", nodefiles.ConfigUsage+fallback)
	flags.StringVar(&f.DropIns, "config-dir", "", nodefiles.DropInsUsage)
	flags.StringVar(&f.Classes, "berth-config", "", nodefiles.ClassesUsage)
	flags.StringVar(&f.Sysfs, "sysfs", "/", sysfsUsage)
	flags.StringVar(&f.Machine, "machine", "", nodefiles.MachineUsage)
	cmd.MarkFlagsMutuallyExclusive("sysfs", "machine")
	for _, rival := range rivals {
		for _, name := range nodeFileFlags {
			cmd.MarkFlagsMutuallyExclusive(rival, name)
		}
	}
	return &f
}

func loadNode(cmd *cobra.Command, files *nodefiles.Files) (*nodefiles.Node, error) {
	node, err := files.Load()
	if err == nil {
		command.Warn(cmd, node.Notices...)
	}
	return node, err
}

func loadCapture(path string) (*planner.View, error) {
	view, err := document.Load(path, capture.Parse)
	if err != nil {
		return nil, command.BadInput(err)
	}
	return view, nil
}
