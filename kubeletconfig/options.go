package kubeletconfig

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/topology"
)

// strategyOption is Berth's own. A stock kubelet refuses it.
const strategyOption = "numa-allocation-strategy"

// options are a manager's policy options, as the file has them.
type options map[string]document.Text

// A setter stores one option's value.
type setter func(value string) error

func (o options) apply(setters map[string]setter) error {
	for _, name := range slices.Sorted(maps.Keys(o)) {
		set, known := setters[name]
		if !known {
			return fmt.Errorf("%q is not one of %q", name, slices.Sorted(maps.Keys(setters)))
		}
		if err := set(string(o[name])); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func boolean(into *bool) setter {
	return func(value string) (err error) {
		if *into, err = strconv.ParseBool(value); err != nil {
			return fmt.Errorf(`%q is not "true" or "false"`, value)
		}
		return nil
	}
}

func (o options) cpu() (cpu cpumanager.Options, err error) {
	err = o.apply(map[string]setter{
		"full-pcpus-only":                  boolean(&cpu.FullPCPUsOnly),
		"strict-cpu-reservation":           boolean(&cpu.StrictCPUReservation),
		"distribute-cpus-across-numa":      boolean(&cpu.DistributeAcrossNUMA),
		"distribute-cpus-across-cores":     boolean(&cpu.DistributeAcrossCores),
		"align-by-socket":                  boolean(&cpu.AlignBySocket),
		"prefer-align-cpus-by-uncorecache": boolean(&cpu.PreferAlignByUncoreCache),
	})
	return cpu, err
}

func (o options) align(alignment *topology.Alignment) error {
	return o.apply(map[string]setter{
		"prefer-closest-numa-nodes": boolean(&alignment.PreferClosest),
		strategyOption: func(value string) error {
			alignment.Strategy = topology.Strategy(value)
			return nil
		},
		// The kubelet needs this to bound its search. Berth only checks it.
		"max-allowable-numa-nodes": func(value string) error {
			if limit, err := strconv.Atoi(value); err != nil || limit < 8 {
				return fmt.Errorf("%q is not a whole number of at least 8", value)
			}
			return nil
		},
	})
}
