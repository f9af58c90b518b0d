package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/machines"
	"github.com/berth/berth/internal/cli/nodefiles"
	"github.com/berth/berth/scheduler/internal/clusterplan"
)

// whatIfs are changes to a plan. Each is tried by itself.
type whatIfs struct{ configs, classFiles, classNames []string }

func (w *whatIfs) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&w.configs, "with-config", nil, "plan again, under the policies of this KubeletConfiguration `file`")
	flags.StringArrayVar(&w.classFiles, "with-berth-config", nil, "plan again, with the classes of this BerthConfiguration `file`")
	flags.StringArrayVar(&w.classNames, "with-class", nil, "plan again, with every pod in this `class`")
}

// A variant is named by its flag.
type variant struct {
	name    string
	request clusterplan.Request
}

func (w *whatIfs) variantsOf(cmd *cobra.Command, base clusterplan.Request) (variants []variant, _ error) {
	for _, kind := range []struct {
		flag   string
		values []string
		change func(*cobra.Command, clusterplan.Request, string) (clusterplan.Request, error)
	}{
		{"--with-config", w.configs, withConfig},
		{"--with-berth-config", w.classFiles, withClasses},
		{"--with-class", w.classNames, withClass},
	} {
		for _, value := range kind.values {
			request, err := kind.change(cmd, base, value)
			if err != nil {
				return nil, command.BadInput(fmt.Errorf("%s: %w", kind.flag, err))
			}
			variants = append(variants, variant{kind.flag + " " + value, request})
		}
	}
	return variants, nil
}

// withConfig leaves the totals of a cluster's nodes as they are. Those of a described machine follow the file.
func withConfig(cmd *cobra.Command, r clusterplan.Request, path string) (clusterplan.Request, error) {
	view := r.AnyView()
	if view == nil {
		return r, errors.New(noViews)
	}
	described, err := nodefiles.Files{Config: path}.LoadOn(machines.Hardware{Machine: view.Config().Machine})
	if err != nil {
		return r, err
	}
	command.Warn(cmd, described.Notices...)
	if r, err = r.WithPolicies(described.View.Config()); err == nil && r.Cluster == nil {
		described.View = r.NewNode.View
		r.NewNode = clusterplan.Described(described, r.NewNode.Labels, r.Input.Slices)
	}
	return r, err
}

func withClasses(_ *cobra.Command, r clusterplan.Request, path string) (clusterplan.Request, error) {
	classes, err := berthconfig.Load(path)
	if err != nil {
		return r, err
	}
	return r.WithClasses(classes)
}

func withClass(_ *cobra.Command, r clusterplan.Request, name string) (clusterplan.Request, error) {
	r.Class = name
	return r, nil
}
