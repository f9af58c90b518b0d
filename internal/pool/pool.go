// Package pool reads the file in which the chart gives a node its pool's policies and classes.
// docs/values.md describes the fields.
package pool

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/planner"
)

// Delivered is where the chart's publisher leaves the file for berth-kubelet, below the kubelet's root.
const Delivered = "berth-pool/pool.json"

// A file leaves to the host whatever it does not set.
type file struct {
	Policies policyFields `json:"policies"`
	classFields
	hintField
}

type hintField struct {
	FollowHints bool `json:"followHints"`
}

// policyFields are those of a KubeletConfiguration that a pool can set. They are listed so that any other is an error.
type policyFields struct {
	CPUPolicy       json.RawMessage `json:"cpuManagerPolicy,omitempty"`
	CPUOptions      json.RawMessage `json:"cpuManagerPolicyOptions,omitempty"`
	ReservedCPUs    json.RawMessage `json:"reservedSystemCPUs,omitempty"`
	MemoryPolicy    json.RawMessage `json:"memoryManagerPolicy,omitempty"`
	ReservedMemory  json.RawMessage `json:"reservedMemory,omitempty"`
	TopologyPolicy  json.RawMessage `json:"topologyManagerPolicy,omitempty"`
	TopologyScope   json.RawMessage `json:"topologyManagerScope,omitempty"`
	TopologyOptions json.RawMessage `json:"topologyManagerPolicyOptions,omitempty"`
}

// classFields are those of a BerthConfiguration.
type classFields struct {
	DefaultClass string          `json:"defaultClass,omitempty"`
	Classes      json.RawMessage `json:"classes,omitempty"`
	IsolatedCPUs json.RawMessage `json:"isolatedCPUs,omitempty"`
}

// inputs decide a node's policies. The JSON names are a stored format.
type inputs struct {
	// Own is the host's KubeletConfiguration.
	Own string `json:"own"`
	// Pool is the text of the file. It is empty on a node that is in no pool.
	Pool string `json:"pool"`
}

// settings are what inputs add up to.
type settings struct {
	// policies have no machine, classes or hints.
	policies planner.Config
	// classes are nil if the pool leaves them to the host.
	classes *class.Config
}

func (in inputs) parse() (settings, error) {
	var f file
	if in.Pool != "" {
		var err error
		if f, err = document.DecodeStrict[file]([]byte(in.Pool)); err != nil {
			return settings{}, err
		}
	}
	policies, err := overlay([]byte(in.Own), f.Policies)
	if err != nil {
		return settings{}, fmt.Errorf("policies: %w", err)
	}
	classes, err := f.parseClasses()
	return settings{policies: policies, classes: classes}, err
}

// overlay replaces each of the host's fields that the pool sets, as a whole.
func overlay(own []byte, pool policyFields) (planner.Config, error) {
	patch, err := json.Marshal(pool)
	if err != nil {
		return planner.Config{}, err
	}
	var fields map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal(own, &fields), json.Unmarshal(patch, &fields)); err != nil {
		return planner.Config{}, err
	}
	merged, err := json.Marshal(fields)
	if err != nil {
		return planner.Config{}, err
	}
	config, err := kubeletconfig.Parse(merged)
	return config.ForPlanner(), err
}

func (f classFields) parseClasses() (*class.Config, error) {
	if f.Classes == nil && f.DefaultClass == "" && f.IsolatedCPUs == nil {
		return nil, nil //nolint:nilnil // that is no failure
	}
	text, err := json.Marshal(f)
	if err != nil {
		return nil, err
	}
	classes, err := berthconfig.Parse(text)
	return &classes, err
}
