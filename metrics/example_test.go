package metrics_test

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/metrics"
	"github.com/berth/berth/topology"
)

func Example() {
	dir, err := os.MkdirTemp("", "metrics")
	check(err)
	defer os.RemoveAll(dir)
	config, err := kubeletconfig.Parse([]byte(`{cpuManagerPolicy: static, reservedSystemCPUs: "0"}`))
	check(err)
	config.StateDir = dir
	config.Machine, err = topology.Synthetic{CoresPerCache: 8, MemoryPerNode: 32 << 30}.Build()
	check(err)
	node, err := berth.Open(context.Background(), config)
	check(err)
	defer node.Close()

	registry := prometheus.NewRegistry() // promhttp.HandlerFor serves it
	check(registry.Register(metrics.NewCollector(node)))
	families, err := registry.Gather()
	check(err)
	for _, family := range families {
		if strings.Contains(family.GetName(), "shared_pool") {
			fmt.Println(family.GetName(), family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	// Output: kubelet_cpu_manager_shared_pool_size_millicores 7000
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
