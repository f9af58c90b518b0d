package planner

import (
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/viewpb"
	"github.com/berth/berth/topology"
)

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
