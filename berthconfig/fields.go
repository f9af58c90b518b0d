package berthconfig

import (
	"errors"
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/document"
)

type file struct {
	metav1.TypeMeta
	DefaultClass string  `json:"defaultClass"`
	Classes      []entry `json:"classes"`
}

// An entry is a class as the ledger stores it, but for two fields. Its names are plain strings. YAML takes "no" for
// false and "1.10" for 1.1, and those must be errors.
type entry struct {
	Namespaces []string    `json:"namespaces"`
	CPUOptions *cpuOptions `json:"cpuOptions"`
	class.Class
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
		e.Class.Namespaces = e.Namespaces
		if o := e.CPUOptions; o != nil {
			if o.StrictCPUReservation != nil {
				return class.Config{}, fmt.Errorf("class %.100q: cpuOptions: %w", e.Name, errNodeWide)
			}
			e.Class.CPUOptions = &class.CPUOptions{
				FullPCPUsOnly:            bool(o.FullPCPUsOnly),
				DistributeAcrossNUMA:     bool(o.DistributeAcrossNUMA),
				DistributeAcrossCores:    bool(o.DistributeAcrossCores),
				AlignBySocket:            bool(o.AlignBySocket),
				PreferAlignByUncoreCache: bool(o.PreferAlignByUncoreCache),
			}
		}
		config.Classes = append(config.Classes, e.Class)
	}
	return config, config.Validate()
}

var errNodeWide = errors.New("strict-cpu-reservation is for the whole node, and belongs in the KubeletConfiguration")
