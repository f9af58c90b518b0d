package berthconfig

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/topology"
)

type file struct {
	metav1.TypeMeta
	DefaultClass string        `json:"defaultClass"`
	Classes      []entry       `json:"classes"`
	IsolatedCPUs document.Text `json:"isolatedCPUs"`
}

// An entry is a class as the ledger stores it, but for four fields. Its names are plain strings. YAML takes "no" for
// false and "1.10" for 1.1, and those must be errors.
type entry struct {
	Namespaces  []string              `json:"namespaces"`
	Selector    *metav1.LabelSelector `json:"selector"`
	CPUOptions  *cpuOptions           `json:"cpuOptions"`
	WakeLatency *document.Text        `json:"wakeLatency"`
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
	isolated, err := topology.ParseSet(string(f.IsolatedCPUs))
	if err != nil {
		return class.Config{}, fmt.Errorf("isolatedCPUs: %w", err)
	}
	config := class.Config{Default: f.DefaultClass, IsolatedCPUs: isolated}
	for _, e := range f.Classes {
		c, err := e.class()
		if err != nil {
			return class.Config{}, fmt.Errorf("class %.100q: %w", e.Name, err)
		}
		config.Classes = append(config.Classes, c)
	}
	return config, config.Validate()
}

var errNodeWide = errors.New("strict-cpu-reservation is for the whole node, and belongs in the KubeletConfiguration")

func (e *entry) class() (class.Class, error) {
	c := e.Class
	c.Namespaces = e.Namespaces
	c.Selector = e.Selector
	if o := e.CPUOptions; o != nil {
		if o.StrictCPUReservation != nil {
			return c, fmt.Errorf("cpuOptions: %w", errNodeWide)
		}
		c.CPUOptions = &class.CPUOptions{
			FullPCPUsOnly:            bool(o.FullPCPUsOnly),
			DistributeAcrossNUMA:     bool(o.DistributeAcrossNUMA),
			DistributeAcrossCores:    bool(o.DistributeAcrossCores),
			AlignBySocket:            bool(o.AlignBySocket),
			PreferAlignByUncoreCache: bool(o.PreferAlignByUncoreCache),
		}
	}
	if e.WakeLatency != nil {
		latency, err := time.ParseDuration(string(*e.WakeLatency))
		if err != nil {
			return c, fmt.Errorf("wakeLatency: %.100q is not a duration, such as 20us", *e.WakeLatency)
		}
		c.WakeLatency = &metav1.Duration{Duration: latency}
	}
	return c, nil
}
