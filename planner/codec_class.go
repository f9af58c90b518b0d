package planner

import (
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/viewpb"
	"github.com/berth/berth/topology"
)

// versionOf returns the oldest version in which no release would plan wrongly with a view. A pod's own copy of its class
// has full-pcpus-only filled in, and the fields for the kernel decide no place.
func versionOf(view *viewpb.View) uint16 {
	needsVersion2 := func(c *viewpb.Class) bool {
		return class.Threads(c.GetThreads()) == class.OnePerCore || c.GetSelector() != nil
	}
	policies := view.GetPolicies()
	if policies.GetKubeletDevices() != nil || slices.ContainsFunc(policies.GetClasses(), needsVersion2) {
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
		Selector:       encodeSelector(c.Selector),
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
		Selector:       decodeSelector(in.GetSelector()),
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

func encodeSelector(selector *metav1.LabelSelector) *viewpb.Selector {
	if selector == nil {
		return nil
	}
	out := &viewpb.Selector{}
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		out.Labels = append(out.Labels, &viewpb.Requirement{Key: key, Values: []string{selector.MatchLabels[key]}})
	}
	for _, e := range selector.MatchExpressions {
		expression := &viewpb.Requirement{Key: e.Key, Operator: string(e.Operator), Values: slices.Clone(e.Values)}
		out.Expressions = append(out.Expressions, expression)
	}
	return out
}

func decodeSelector(in *viewpb.Selector) *metav1.LabelSelector {
	if in == nil {
		return nil
	}
	selector := &metav1.LabelSelector{}
	for _, label := range in.GetLabels() {
		// Several values make an invalid one, which the planner refuses.
		selector = metav1.AddLabelToSelector(selector, label.GetKey(), strings.Join(label.GetValues(), ","))
	}
	for _, e := range in.GetExpressions() {
		selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{
			Key:      e.GetKey(),
			Operator: metav1.LabelSelectorOperator(e.GetOperator()),
			Values:   e.GetValues(),
		})
	}
	return selector
}
