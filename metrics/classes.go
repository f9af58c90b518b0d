package metrics

import (
	"cmp"
	"errors"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/memorymanager"
)

// classes has only names that an administrator has defined as labels, so a pod cannot add a series.
type classes struct {
	admissions     *prometheus.CounterVec
	pods, reloaded *prometheus.Desc
}

func newClasses(own *family) classes {
	const reloadHelp = "1 if the classes were good when they were last read, and 0 if older ones are in force."
	return classes{
		admissions: own.counter("berth_class_admissions_total", "Admissions under a class.", "class", "outcome"),
		pods:       prometheus.NewDesc("berth_class_pods", "Tracked pods of a class.", []string{"class"}, nil),
		reloaded:   prometheus.NewDesc("berth_config_last_reload_successful", reloadHelp, nil, nil),
	}
}

func (c classes) describe(out chan<- *prometheus.Desc) {
	out <- c.pods
	out <- c.reloaded
}

func (c classes) collect(node *berth.Node, out chan<- prometheus.Metric) {
	config := node.Config()
	counts := map[string]int{}
	for _, defined := range config.Classes.Classes {
		counts[defined.Name] = 0
	}
	for _, pod := range node.Snapshot().Pods() {
		if pod.Class != nil {
			counts[pod.Class.Name]++
		}
	}
	for name, count := range counts {
		out <- gaugeOf(c.pods, count, name)
	}
	switch {
	case config.ReloadClasses == nil:
	case node.ReloadError() == nil:
		out <- gaugeOf(c.reloaded, 1)
	default:
		out <- gaugeOf(c.reloaded, 0)
	}
}

func (c classes) count(policy *class.Class, err error) {
	switch {
	case policy.Name == "":
	case err == nil:
		c.admissions.WithLabelValues(policy.Name, "admitted").Inc()
	default:
		c.admissions.WithLabelValues(policy.Name, "refused").Inc()
	}
}

// policyOf returns the class of an admission's pod. A refused one has none of its own, but its refusal names it.
func policyOf(config berth.Config, e ledger.Event) *class.Class {
	if refusal, ok := errors.AsType[*berth.Refusal](e.Err); ok {
		isNamed := func(c class.Class) bool { return c.Name == refusal.Class }
		if at := slices.IndexFunc(config.Classes.Classes, isNamed); at >= 0 {
			return &config.Classes.Classes[at]
		}
	}
	return e.Pod.Policy()
}

// underClass returns the node-wide policies that come nearest to a class, for the kubelet's metrics.
func underClass(config berth.Config, policy *class.Class) berth.Config {
	config.Alignment.Policy = cmp.Or(policy.TopologyPolicy, config.Alignment.Policy)
	config.Alignment.Scope = cmp.Or(policy.TopologyScope, config.Alignment.Scope)
	if policy.CPUs == class.Shared || policy.CPUs == class.SharedLocal {
		config.CPU.Policy = cpumanager.PolicyNone
	}
	if policy.Memory == class.Unpinned {
		config.Memory.Policy = memorymanager.PolicyNone
	}
	return config
}
