package scheduler

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/scheduler/internal/views"
)

var viewsDesc = prometheus.NewDesc(
	"berth_scheduler_views",
	"Nodes by the state of their views. The orphaned ones include those of nodes that are gone.",
	[]string{"state"},
	nil,
)

// Describe implements prometheus.Collector.
func (*Factory) Describe(out chan<- *prometheus.Desc) { out <- viewsDesc }

// Collect implements prometheus.Collector.
func (f *Factory) Collect(out chan<- prometheus.Metric) {
	c := f.cluster.Load()
	if c == nil {
		return
	}
	counts := c.countViews()
	for _, state := range views.States() {
		out <- prometheus.MustNewConstMetric(viewsDesc, prometheus.GaugeValue, float64(counts[state]), string(state))
	}
}

func (c *cluster) countViews() map[views.State]int {
	counts := map[views.State]int{}
	nodes, _ := c.apiNodes.List(labels.Everything()) // a lister's never fails
	for _, node := range nodes {
		r := noReport
		if n := c.lookUp(node.Name); n != nil {
			r = n.report.Load()
		}
		counts[r.stateFor(node)]++
	}
	for _, n := range c.allNodes() {
		if _, err := c.apiNodes.Get(n.name); err != nil && n.report.Load().state != views.Missing {
			counts[views.Orphaned]++
		}
	}
	return counts
}
