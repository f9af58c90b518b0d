package berthconfig

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/topology"
)

type header struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
}

type file struct {
	header
	DefaultClass string  `json:"defaultClass"`
	Classes      []entry `json:"classes"`
}

// An entry's names are plain strings. YAML takes "no" for false and "1.10" for 1.1, and those must be errors.
type entry struct {
	Name           string           `json:"name"`
	Namespaces     []string         `json:"namespaces"`
	TopologyPolicy topology.Policy  `json:"topologyPolicy"`
	TopologyScope  topology.Scope   `json:"topologyScope"`
	CPUOptions     *cpuOptions      `json:"cpuOptions"`
	CPUs           class.CPUs       `json:"cpus"`
	CPUKind        topology.CPUKind `json:"cpuKind"`
	Memory         class.Memory     `json:"memory"`
	DevicePairing  class.Pairing    `json:"devicePairing"`
}

type cpuOptions struct {
	FullPCPUsOnly            flag  `json:"full-pcpus-only"`
	DistributeAcrossNUMA     flag  `json:"distribute-cpus-across-numa"`
	DistributeAcrossCores    flag  `json:"distribute-cpus-across-cores"`
	AlignBySocket            flag  `json:"align-by-socket"`
	PreferAlignByUncoreCache flag  `json:"prefer-align-cpus-by-uncorecache"`
	StrictCPUReservation     *flag `json:"strict-cpu-reservation"`
}

// A flag is a policy option's value, with quotes as in a KubeletConfiguration, or without.
type flag bool

func (f *flag) UnmarshalJSON(data []byte) error {
	var text document.Text
	if err := text.UnmarshalJSON(data); err != nil {
		return err
	}
	value, err := strconv.ParseBool(string(text))
	if err != nil {
		return fmt.Errorf(`%.100q is not "true" or "false"`, text)
	}
	*f = flag(value)
	return nil
}

func (f *file) config() (class.Config, error) {
	config := class.Config{Default: f.DefaultClass}
	for _, e := range f.Classes {
		options, err := e.CPUOptions.convert()
		if err != nil {
			return class.Config{}, fmt.Errorf("class %.100q: cpuOptions: %w", e.Name, err)
		}
		config.Classes = append(config.Classes, class.Class{
			Name:           e.Name,
			Namespaces:     e.Namespaces,
			TopologyPolicy: e.TopologyPolicy,
			TopologyScope:  e.TopologyScope,
			CPUOptions:     options,
			CPUs:           e.CPUs,
			CPUKind:        e.CPUKind,
			Memory:         e.Memory,
			DevicePairing:  e.DevicePairing,
		})
	}
	return config, config.Validate()
}

var errNodeWide = errors.New("strict-cpu-reservation is for the whole node, and belongs in the KubeletConfiguration")

func (o *cpuOptions) convert() (options *class.CPUOptions, err error) {
	if o != nil && o.StrictCPUReservation != nil {
		return nil, errNodeWide
	}
	if o != nil {
		options = &class.CPUOptions{
			FullPCPUsOnly:            bool(o.FullPCPUsOnly),
			DistributeAcrossNUMA:     bool(o.DistributeAcrossNUMA),
			DistributeAcrossCores:    bool(o.DistributeAcrossCores),
			AlignBySocket:            bool(o.AlignBySocket),
			PreferAlignByUncoreCache: bool(o.PreferAlignByUncoreCache),
		}
	}
	return options, nil
}
