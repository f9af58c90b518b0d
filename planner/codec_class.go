package planner

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/viewpb"
	"github.com/berth/berth/topology"
)

// versionOf returns the oldest version in which no release would plan wrongly with a view. A pod's own copy of its class
// has full-pcpus-only filled in, and the fields for the kernel decide no place.
func versionOf(view *viewpb.View) uint16 {
	holdsWholeCores := func(c *viewpb.Class) bool { return class.Threads(c.GetThreads()) == class.OnePerCore }
	if slices.ContainsFunc(view.GetPolicies().GetClasses(), holdsWholeCores) {
		return 2
	}
	return 1
}

func encodeClass(c *class.Class) *viewpb.Class {
	if c == nil {
		return nil
	}
	out := &viewpb.Class{
		Name:           c.Name,
		Namespaces:     c.Namespaces,
		TopologyPolicy: string(c.TopologyPolicy),
		TopologyScope:  string(c.TopologyScope),
		Cpus:           string(c.CPUs),
		CpuKind:        string(c.CPUKind),
		Memory:         string(c.Memory),
		DevicePairing:  string(c.DevicePairing),
		Threads:        string(c.Threads),
		Isolation:      string(c.Isolation),
		Interrupts:     string(c.Interrupts),
	}
	if c.WakeLatency != nil {
		out.WakeLatencyNs = new(c.WakeLatency.Nanoseconds())
	}
	if options := c.CPUOptions; options != nil {
		out.CpuOptions = &viewpb.CPUOptions{
			FullPcpusOnly:            options.FullPCPUsOnly,
			DistributeAcrossNuma:     options.DistributeAcrossNUMA,
			DistributeAcrossCores:    options.DistributeAcrossCores,
			AlignBySocket:            options.AlignBySocket,
			PreferAlignByUncoreCache: options.PreferAlignByUncoreCache,
		}
	}
	return out
}

func decodeClass(in *viewpb.Class) *class.Class {
	if in == nil {
		return nil
	}
	c := &class.Class{
		Name:           in.GetName(),
		Namespaces:     in.GetNamespaces(),
		TopologyPolicy: topology.Policy(in.GetTopologyPolicy()),
		TopologyScope:  topology.Scope(in.GetTopologyScope()),
		CPUs:           class.CPUs(in.GetCpus()),
		CPUKind:        topology.CPUKind(in.GetCpuKind()),
		Memory:         class.Memory(in.GetMemory()),
		DevicePairing:  class.Pairing(in.GetDevicePairing()),
		Threads:        class.Threads(in.GetThreads()),
		Isolation:      class.Isolation(in.GetIsolation()),
		Interrupts:     class.Interrupts(in.GetInterrupts()),
	}
	if in.WakeLatencyNs != nil {
		c.WakeLatency = &metav1.Duration{Duration: time.Duration(in.GetWakeLatencyNs())}
	}
	if options := in.GetCpuOptions(); options != nil {
		c.CPUOptions = &class.CPUOptions{
			FullPCPUsOnly:            options.GetFullPcpusOnly(),
			DistributeAcrossNUMA:     options.GetDistributeAcrossNuma(),
			DistributeAcrossCores:    options.GetDistributeAcrossCores(),
			AlignBySocket:            options.GetAlignBySocket(),
			PreferAlignByUncoreCache: options.GetPreferAlignByUncoreCache(),
		}
	}
	return c
}
