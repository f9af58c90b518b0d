package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth/podresources"
)

// server counts the calls on a podresources socket.
type server struct {
	total            *prometheus.CounterVec
	requests, errors map[string]*prometheus.CounterVec // by method
}

func newServer(f *family) server {
	const prefix, label = "kubelet_pod_resources_endpoint_", "server_api_version"
	s := server{
		total:    f.counter(prefix+"requests_total", "Calls on the podresources socket.", label),
		requests: map[string]*prometheus.CounterVec{}, errors: map[string]*prometheus.CounterVec{},
	}
	for method, suffix := range map[string]string{"List": "list", "Get": "get", "GetAllocatableResources": "get_allocatable"} {
		s.requests[method] = f.counter(prefix+"requests_"+suffix, "Calls of "+method+".", label)
		s.errors[method] = f.counter(prefix+"errors_"+suffix, "Calls of "+method+" that failed.", label)
	}
	return s
}

// CountCalls returns the option that has a podresources server's calls counted.
func (c *Collector) CountCalls() podresources.Option {
	return podresources.WithObserver(func(version, method string, err error) {
		requests, known := c.server.requests[method]
		if !known {
			return
		}
		c.server.total.WithLabelValues(version).Inc()
		requests.WithLabelValues(version).Inc()
		if err != nil {
			c.server.errors[method].WithLabelValues(version).Inc()
		}
	})
}
