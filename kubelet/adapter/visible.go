package adapter

import (
	"context"
	"regexp"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/berth/berth/metrics"
	"github.com/berth/berth/podresources"
)

// serve answers on Berth's own socket. The kubelet has no use for it, and so goes on if it fails.
func (m *core) serve(ctx context.Context) {
	if err := podresources.Serve(ctx, m.options.Socket, m.node, podresources.WithReport(m.completeReport)); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot serve Berth's socket")
	}
}

// descName finds a metric's name, which a description gives in no other way.
var descName = regexp.MustCompile(`fqName: "([^"]+)"`)

// publishMetrics puts Berth's metrics in place of those of the kubelet's idle managers. It must follow
// the kubelet's own registration, and returns how to take them out again.
func (m *core) publishMetrics() (withdraw func(), _ error) {
	registry := legacyregistry.Registerer()
	descs := make(chan *prometheus.Desc)
	go func() { defer close(descs); m.collector.Describe(descs) }()
	for desc := range descs {
		// A registry knows a collector by its metrics' names.
		name := descName.FindStringSubmatch(desc.String())[1]
		registry.Unregister(prometheus.NewGauge(prometheus.GaugeOpts{Name: name, Help: name}))
	}
	// It remembers those metrics' help texts too, and would refuse others from a collector that describes itself.
	unchecked := &undescribed{}
	unchecked.Store(&[]prometheus.Collector{m.collector, metrics.NewIsolationCollector(m.isolation)})
	return func() { unchecked.Store(nil) }, registry.Register(unchecked)
}

// undescribed cannot be unregistered, so it is emptied instead.
type undescribed struct {
	atomic.Pointer[[]prometheus.Collector]
}

func (*undescribed) Describe(chan<- *prometheus.Desc) {}

func (u *undescribed) Collect(out chan<- prometheus.Metric) {
	if collectors := u.Load(); collectors != nil {
		for _, collector := range *collectors {
			collector.Collect(out)
		}
	}
}
