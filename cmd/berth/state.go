package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/state/kubeletfiles"
)

func stateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "state", Short: "Inspect a state folder, and migrate from and to the kubelet's files", Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(showCommand(), checkCommand(), importCommand(), exportCommand())
	return cmd
}

func showCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "show FOLDER", Short: "Show who holds what; safe beside a running node", Args: cobra.ExactArgs(1)}
	output := command.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		snapshot, recovery, err := inspect(args[0])
		if err != nil {
			return err
		}
		command.Warn(cmd, recovery.Damage...)
		held := struct {
			Pods   []*ledger.Pod   `json:"pods"`
			Claims []*ledger.Claim `json:"claims,omitempty"`
			Damage []string        `json:"damage,omitempty"`
		}{snapshot.Pods(), snapshot.Claims(), recovery.Damage}
		return command.Show(output, held, func() string { return render.Ledger(held.Pods, held.Claims) })
	}
	return cmd
}

// inspect counts it as damage while what earlier damage lost has not been looked for.
func inspect(dir string) (*ledger.Snapshot, ledger.Recovery, error) {
	snapshot, recovery, err := ledger.Inspect(dir)
	if err == nil && snapshot.Incomplete() {
		recovery.Damage = append(recovery.Damage, "pods may be missing since earlier damage, until a node has adopted what runs")
	}
	return snapshot, recovery, err
}

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check PATH",
		Short: "Verify a state folder or one of the kubelet's state files",
		Long:  "Verify a state folder, or one of the kubelet's state files. It exits 0 if that is sound, and 1 if not.\nIt is safe beside a running node.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			info, err := os.Stat(args[0])
			if err != nil {
				return err
			}
			check := checkKubeletFile
			if info.IsDir() {
				check = checkFolder
			}
			remark, err := check(args[0])
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is sound%s\n", args[0], remark)
			}
			return err
		},
	}
}

func checkFolder(dir string) (remark string, err error) {
	snapshot, recovery, err := inspect(dir)
	if errors.Is(err, os.ErrNotExist) && (kubeletfiles.Dirs{Root: dir}).Exist() {
		return "", fmt.Errorf("%s is a kubelet's folder: name one of its state files", dir)
	}
	if err != nil {
		return "", err
	}
	if recovery.Damage != nil {
		return "", fmt.Errorf("%s is damaged: %s", dir, strings.Join(recovery.Damage, "; "))
	}
	if remark = fmt.Sprintf("; pods: %d", snapshot.Len()); recovery.TornBytes > 0 {
		remark += fmt.Sprintf("; %d bytes at its end are an unfinished write", recovery.TornBytes)
	}
	return remark, nil
}

func checkKubeletFile(path string) (remark string, err error) {
	data, err := document.ReadFile(path)
	if err != nil {
		return "", err
	}
	if err := kubeletfiles.Check(data); err != nil {
		return "", fmt.Errorf("%s is damaged: %w", path, err)
	}
	return "", nil
}
