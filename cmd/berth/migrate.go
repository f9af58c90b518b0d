package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/checkpoint"
	"github.com/berth/berth/internal/cli/capture"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/state/kubeletfiles"
)

func kubeletFlags(cmd *cobra.Command) *kubeletfiles.Dirs {
	var dirs kubeletfiles.Dirs
	cmd.Flags().StringVar(&dirs.Root, "kubelet-root", "/var/lib/kubelet", "the folder of the CPU, memory and DRA state files")
	cmd.Flags().StringVar(&dirs.DevicePlugins, "device-plugins", "", "the folder of kubelet_internal_checkpoint (default: device-plugins in the kubelet's root)")
	return &dirs
}

func importCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "import FOLDER", Short: "Fill an empty state folder from a stopped kubelet's files", Args: cobra.ExactArgs(1)}
	dirs := kubeletFlags(cmd)
	force := cmd.Flags().Bool("force", false, "go on without what is damaged")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !dirs.Exist() {
			return fmt.Errorf("there are no kubelet state files in %s", dirs.Root)
		}
		exists := fmt.Errorf("%s already has a checkpoint", args[0])
		if _, _, err := ledger.Inspect(args[0]); !errors.Is(err, fs.ErrNotExist) {
			return cmp.Or(err, exists)
		}
		// A dry run, so that a refusal leaves no state folder, which would keep a node from importing by itself.
		if damage := kubeletfiles.Import(&ledger.Tx{Snapshot: &ledger.Snapshot{}}, *dirs); damage != nil && !*force {
			return fmt.Errorf("%s; --force imports the rest", strings.Join(damage, "; "))
		}
		seeded := false
		store, err := ledger.Open(klog.NewContext(cmd.Context(), klog.Logger{}), ledger.Config{Dir: args[0], Seed: func(tx *ledger.Tx) []string {
			seeded = true
			return kubeletfiles.Import(tx, *dirs)
		}})
		if err != nil {
			return err
		}
		if err := store.Close(); err != nil {
			return err
		}
		if !seeded {
			return exists
		}
		command.Warn(cmd, store.Recovery().Damage...)
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "pods imported: %d\n", store.Snapshot().Len())
		return err
	}
	return cmd
}

func exportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "export FOLDER --config FILE", Short: "Write a stopped node's state as the kubelet's files", Args: cobra.ExactArgs(1)}
	dirs := kubeletFlags(cmd)
	configFile := cmd.Flags().String("config", "", "the KubeletConfiguration with which the kubelet will start")
	sysfs := cmd.Flags().String("sysfs", "/", "a folder or .tar.gz that holds sys/")
	cobra.CheckErr(cmd.MarkFlagRequired("config"))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		config, err := kubeletconfig.Load(*configFile)
		if err != nil {
			return err
		}
		if config.Machine, err = capture.Discover(*sysfs); err != nil {
			return err
		}
		// Opening a folder that is mistyped or damaged, or with the wrong policies, must not cost the ledger anything.
		if _, err := checkFolder(args[0]); err != nil {
			return err
		}
		config.StateDir, config.FS = args[0], dryRun{}
		node, err := berth.Open(klog.NewContext(cmd.Context(), klog.Logger{}), config)
		if err != nil {
			return err
		}
		for _, pod := range node.Report().Displaced {
			command.Warn(cmd, fmt.Sprintf("pod %s is moved to fit this machine and configuration: %s", pod.UID, pod.Cause))
		}
		if node.SharedCPUs().IsEmpty() {
			command.Warn(cmd, "the shared pool is empty, and a kubelet refuses to start with that: release a pinned pod first")
		}
		if err := errors.Join(kubeletfiles.Export(node.Snapshot(), *dirs), node.Close()); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "pods exported: %d\n", node.Snapshot().Len())
		return err
	}
	return cmd
}

// dryRun locks and reads the real folder, and writes nothing.
type dryRun struct{ checkpoint.OS }

func (dryRun) Create(string) (checkpoint.File, error) { return nowhere{}, nil }

func (dryRun) Rename(_, _ string) error { return nil }

type nowhere struct{}

func (nowhere) WriteAt(data []byte, _ int64) (int, error) { return len(data), nil }

func (nowhere) Sync() error { return nil }

func (nowhere) Close() error { return nil }
