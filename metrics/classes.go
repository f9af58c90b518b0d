package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth"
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

func (c classes) count(name string, err error) {
	switch {
	case name == "":
	case err == nil:
		c.admissions.WithLabelValues(name, "admitted").Inc()
	default:
		c.admissions.WithLabelValues(name, "refused").Inc()
	}
}
