// Package metrics is a Prometheus collector for a [berth.Node]. It keeps the kubelet's names, so that
// dashboards go on working, and adds Berth's own. docs/metrics.md lists them.
package metrics

import (
	"errors"
	"path"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth/berth"
	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/planner"
)

// Collector is a prometheus.Collector. Collecting waits for no admission, disk or plugin.
type Collector struct {
	node      *berth.Node
	all       family
	inKubelet bool

	admissions admissions
	server     server

	commits, allocations, driverCalls, claimOperations *prometheus.HistogramVec
	registrations, timeouts, displaced                 *prometheus.CounterVec
	prepareSkips, unprepareSkips                       *prometheus.CounterVec
}

// Option changes what a Collector has.
type Option func(*Collector)

// InKubelet leaves out what a kubelet around the node counts by itself: its podresources socket, and
// its rejections.
func InKubelet() Option { return func(c *Collector) { c.inKubelet = true } }

// NewCollector starts counting. The pods that Open displaced are counted too.
func NewCollector(node *berth.Node, opts ...Option) *Collector {
	c := &Collector{node: node}
	for _, apply := range opts {
		apply(c)
	}
	own, kubelets := &c.all, &c.all
	if c.inKubelet {
		kubelets = new(family)
	}
	c.admissions = newAdmissions(own, kubelets)
	c.server = newServer(kubelets)
	c.all = append(c.all, gauges(c.readNode))

	draBuckets := prometheus.ExponentialBucketsRange(0.1, 40, 15)
	c.commits = own.histogram("berth_commit_duration_seconds", "Time to write and sync a change to the checkpoint.", prometheus.ExponentialBuckets(50e-6, 2, 16))
	c.displaced = own.counter("berth_displaced_pods_total", "Pods whose holdings had to change with the machine or the configuration.")
	c.timeouts = own.counter("berth_plugin_timeouts_total", "Calls that a device plugin or a DRA driver did not answer in time.", "plugin", "method")
	c.registrations = own.counter("kubelet_device_plugin_registration_total", "Device plugins that have registered.", "resource_name")
	c.allocations = own.histogram("kubelet_device_plugin_alloc_duration_seconds", "Time that a device plugin took to allocate.", prometheus.DefBuckets, "resource_name")
	c.claimOperations = own.histogram("dra_operations_duration_seconds", "Time to prepare or unprepare all the claims of a pod.", draBuckets, "operation_name", "is_error")
	c.driverCalls = own.histogram("dra_grpc_operations_duration_seconds", "Time that a DRA driver took to answer.", draBuckets, "driver_name", "method_name", "grpc_status_code")
	c.prepareSkips = own.counter("dra_node_prepare_skips_total", "Claims for which a driver needed no call to prepare.", "driver_name")
	c.unprepareSkips = own.counter("dra_node_unprepare_skips_total", "Claims for which a driver needed no call to unprepare.", "driver_name")

	c.displaced.WithLabelValues().Add(float64(len(node.Report().Displaced)))
	node.Observe(c.observe)
	return c
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) { c.all.Describe(out) }

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	c.admissions.showAlignments(c.node.Config())
	c.all.Collect(out)
}

func (c *Collector) observe(e ledger.Event) {
	seconds := e.Duration.Seconds()
	if errors.Is(e.Err, plugin.ErrTimeout) && e.Kind == ledger.PluginCalled || errors.Is(e.Err, dra.ErrTimeout) && e.Kind == ledger.DriverCalled {
		c.timeouts.WithLabelValues(e.Peer, path.Base(e.Method)).Inc()
	}
	switch e.Kind {
	case ledger.AdmissionEnded:
		view := c.node.View()
		policy := placement.View(*view).PolicyFor(e.Pod)
		c.admissions.count(view.Config(), policy, e)
		if e.Err == nil {
			c.admissions.countAlignments(planner.GrantOf(c.node.Snapshot(), e.Pod))
		}
	case ledger.PodDisplaced:
		c.displaced.WithLabelValues().Inc()
	case ledger.CommitEnded:
		c.commits.WithLabelValues().Observe(seconds)
	case ledger.PluginRegistered:
		c.registrations.WithLabelValues(e.Peer).Inc()
	case ledger.PluginCalled:
		if e.Method == "Allocate" {
			c.allocations.WithLabelValues(e.Peer).Observe(seconds)
		}
	case ledger.DriverCalled:
		c.driverCalls.WithLabelValues(e.Peer, e.Method, codeOf(e.Err).String()).Observe(seconds)
	case ledger.DriverSkipped:
		if e.Method == "NodePrepareResources" {
			c.prepareSkips.WithLabelValues(e.Peer).Inc()
		} else {
			c.unprepareSkips.WithLabelValues(e.Peer).Inc()
		}
	case ledger.ClaimsHandled:
		c.claimOperations.WithLabelValues(e.Method, strconv.FormatBool(e.Err != nil)).Observe(seconds)
	default:
	}
}

func codeOf(err error) codes.Code {
	if errors.Is(err, dra.ErrTimeout) {
		return codes.DeadlineExceeded
	}
	return status.Code(err)
}

// A family makes metrics, and keeps them. One without labels is shown from the start.
type family []prometheus.Collector

func (f family) Describe(out chan<- *prometheus.Desc) {
	for _, metric := range f {
		metric.Describe(out)
	}
}

func (f family) Collect(out chan<- prometheus.Metric) {
	for _, metric := range f {
		metric.Collect(out)
	}
}

func (f *family) counter(name, help string, labels ...string) *prometheus.CounterVec {
	counter := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	if *f = append(*f, counter); labels == nil {
		counter.WithLabelValues()
	}
	return counter
}

func (f *family) histogram(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	histogram := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	if *f = append(*f, histogram); labels == nil {
		histogram.WithLabelValues()
	}
	return histogram
}
