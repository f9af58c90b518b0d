package publish

import "github.com/prometheus/client_golang/prometheus"

var (
	writesDesc = prometheus.NewDesc(
		"berth_publish_writes_total", "Writes of the node's NodeResourceTopology.", nil, nil,
	)
	failuresDesc = prometheus.NewDesc(
		"berth_publish_failures_total", "Tries to read or write it that have failed.", nil, nil,
	)
)

// Describe implements prometheus.Collector.
func (p *Publisher) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(p, out) }

// Collect implements prometheus.Collector.
func (p *Publisher) Collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(writesDesc, prometheus.CounterValue, float64(p.writer.writes.Load()))
	out <- prometheus.MustNewConstMetric(failuresDesc, prometheus.CounterValue, float64(p.writer.failures.Load()))
}
