package observer

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	upDesc = prometheus.NewDesc("berth_observed_kubelet_up",
		"1 if the last look at the kubelet has succeeded, and 0 if the view is out of date.", nil, nil)
	misplacedDesc = prometheus.NewDesc("berth_observed_misplaced_pods",
		"Pods that the kubelet has placed badly.", []string{"kind"}, nil)
	refusalsDesc = prometheus.NewDesc("berth_observed_refusals_total",
		"Pods that the kubelet has refused for want of a place.", []string{"berth_would_admit"}, nil)
)

// Describe implements prometheus.Collector.
func (o *Observer) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(o, out) }

// Collect implements prometheus.Collector.
func (o *Observer) Collect(out chan<- prometheus.Metric) {
	latest := o.latest.Load()
	up := 0.0
	if o.Healthy() == nil {
		up = 1
	}
	out <- prometheus.MustNewConstMetric(upDesc, prometheus.GaugeValue, up)
	for _, kind := range []string{splitNUMA, splitCores, farFromDevices, conflict} {
		pods := sets.New[string]()
		for _, f := range latest.findings {
			if f.kind == kind {
				pods.Insert(f.subject)
			}
		}
		out <- prometheus.MustNewConstMetric(misplacedDesc, prometheus.GaugeValue, float64(pods.Len()), kind)
	}
	out <- prometheus.MustNewConstMetric(refusalsDesc, prometheus.CounterValue, float64(latest.needless), "true")
	out <- prometheus.MustNewConstMetric(refusalsDesc, prometheus.CounterValue, float64(latest.justified), "false")
}
