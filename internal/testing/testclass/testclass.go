// Package testclass makes classes: random ones, or from a text.
package testclass

import (
	"github.com/berth/berth"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/class"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

// Parse takes the items of a YAML list.
func Parse(t expect.T, items string) class.Config {
	t.Helper()
	classes, err := berthconfig.Parse([]byte("classes: [" + items + "]"))
	expect.NoError(t, err)
	return classes
}

// A Source returns a number below n.
type Source func(n int) int

func pick[T any](below Source, choices ...T) T { return choices[below(len(choices))] }

// Name returns what a pod may put in its annotation. Draw leaves some of the names undefined.
func Name(below Source) string { return pick(below, "", "a", "b", "a", "b", "c") }

// Draw returns up to three classes that the node can serve.
func Draw(below Source, node berth.Config) (config class.Config) {
	for _, name := range []string{"a", "b", "c"}[:pick(below, 0, 2, 3, 3)] {
		config.Classes = append(config.Classes, drawClass(below, name, node))
		config.Default = pick(below, "", "", "", name)
	}
	return config
}

func drawClass(below Source, name string, node berth.Config) class.Class {
	c := class.Class{
		Name:           name,
		TopologyPolicy: pick(below, "", "none", "best-effort", "restricted", "single-numa-node", class.FewestNUMANodes),
		TopologyScope:  pick(below, "", topology.ScopeContainer, topology.ScopePod),
		CPUs:           pick(below, "", "", class.Shared),
		Memory:         pick(below, "", "", class.Unpinned),
		DevicePairing:  pick(below, "", class.Preferred, class.Required),
	}
	if node.Memory.Policy == memorymanager.PolicyStatic {
		c.Memory = pick(below, c.Memory, class.Split)
	}
	if node.CPU.Policy != cpumanager.PolicyStatic {
		return c
	}
	c.CPUs = pick(below, c.CPUs, class.Exclusive, class.SharedLocal, class.ExclusiveAndShared)
	c.CPUOptions = pick(below, nil, nil, &class.CPUOptions{}, &class.CPUOptions{FullPCPUsOnly: true},
		&class.CPUOptions{DistributeAcrossNUMA: true}, &class.CPUOptions{DistributeAcrossCores: true})
	if c.CPUs != class.Shared && c.CPUs != class.SharedLocal {
		c.CPUKind = pick(below, "", "", "", topology.PerformanceCPU, topology.EfficientCPU, topology.IsolatedCPU)
		if c.CPUOptions == nil {
			c.Threads = pick(below, "", "", class.OnePerCore)
		}
	}
	if c.CPUKind == topology.IsolatedCPU &&
		node.Machine.CPUs.IsSubsetOf(node.Machine.Isolated.Union(node.CPU.Reserved)) {
		c.CPUKind = "" // the shared pool might have no other CPUs
	}
	return c
}
