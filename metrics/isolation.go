package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth/isolation"
)

// NewIsolationCollector shows the kernel's settings that do not hold.
func NewIsolationCollector(reconciler *isolation.Reconciler) prometheus.Collector {
	return gauges(func() (f family) {
		const help = "Settings of the kernel that do not hold. Those that the node cannot make at all are lasting."
		failures := f.gauge("berth_isolation_failures", help, "field", "lasting")
		for _, field := range []isolation.Field{isolation.Isolation, isolation.Interrupts, isolation.WakeLatency} {
			failures(0, string(field), "false")
		}
		for _, failure := range reconciler.Status().Failures {
			failures(1, string(failure.Field), strconv.FormatBool(failure.IsLasting()))
		}
		return f
	})
}
