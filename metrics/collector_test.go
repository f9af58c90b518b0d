package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	deviceapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/class"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/metrics"
)

func scrape(t *testing.T, collector prometheus.Collector) string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	expect.NoError(t, registry.Register(collector))
	families, err := registry.Gather()
	expect.NoError(t, err)
	var text strings.Builder
	for _, family := range families {
		_, err := expfmt.MetricFamilyToText(&text, family)
		expect.NoError(t, err)
	}
	return text.String()
}

func TestWhatHappensIsCounted(t *testing.T) {
	const gpu = "example.com/gpu"
	ctx, config := t.Context(), testnode.Config(t, testnode.Small)
	config.Devices.Timeout = time.Second
	node := testnode.Run(t, config)
	collector := metrics.NewCollector(node)
	client, _ := testnode.Serve(t, node, collector.CountCalls())

	hangs := func(ctx context.Context, _ []string) (*deviceapi.AllocateResponse, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	socket := testnode.Socket(t)
	p, err := berthtest.StartPlugin(
		ctx,
		berthtest.PluginConfig{
			Resource: gpu,
			Socket:   socket,
			Devices:  []*deviceapi.Device{berthtest.Device("g0")},
			Behavior: berthtest.PluginBehavior{Allocate: hangs},
		},
	)
	expect.NoError(t, err)
	defer p.Stop()
	expect.NoError(
		t,
		node.RegisterDevicePlugin(
			ctx, plugin.Endpoint{Resource: gpu, Socket: socket, Versions: []string{deviceapi.Version}},
		),
	)
	for changed := node.DevicesChanged(); node.Snapshot().Usage().Devices[0].Healthy.IsEmpty(); changed = node.DevicesChanged() {
		<-changed
	}
	for i, container := range []string{"cpu=2 memory=1Gi", "cpu=1 memory=1Gi", "cpu=9 memory=1Gi", gpu + "=1"} {
		if _, err := node.Admit(ctx, testpod.New(fmt.Sprint("p", i), container)); (err == nil) != (i < 2) {
			t.Fatalf("%s: %v", container, err)
		}
	}
	expect.NoError(t, errors.Join(node.ContainerStarted(ctx, "p1", "c0", "1"), node.Release(ctx, "p1")))
	config.CPU.Reserved = config.CPU.Reserved.Union(config.Machine.Cores[1])
	_, err = node.Reconfigure(ctx, config)
	expect.NoError(t, err)
	_, err = client.List(ctx, &api.ListPodResourcesRequest{})
	expect.NoError(t, err)
	_, _ = client.Get(ctx, &api.GetPodResourcesRequest{PodName: "absent"})

	text := scrape(t, collector)
	for line := range strings.Lines(`berth_commit_duration_seconds_count 4
berth_container_alignments_total{by="cpu_kind",outcome="performance"} 2
berth_container_alignments_total{by="numa",outcome="aligned"} 2
berth_displaced_pods_total 1
berth_plugin_timeouts_total{method="Allocate",plugin="example.com/gpu"} 1
berth_pods{phase="admitted"} 1
berth_pods{phase="terminating"} 1
berth_refusals_total{reason="TopologyAffinityError",retryable="false"} 1
berth_refusals_total{reason="UnexpectedAdmissionError",retryable="true"} 1
dra_resource_claims_in_use{driver_name="<any>"} 0
kubelet_container_aligned_compute_resources_count{boundary="numa_node",scope="container"} 2
kubelet_container_aligned_compute_resources_count{boundary="physical_cpu",scope="container"} 1
kubelet_container_aligned_compute_resources_failure_count{boundary="numa_node",scope="container"} 1
kubelet_container_aligned_compute_resources_failure_count{boundary="numa_node",scope="pod"} 0
kubelet_container_aligned_compute_resources_failure_count{boundary="physical_cpu",scope="container"} 0
kubelet_cpu_manager_allocation_per_numa{numa_node="0"} 3
kubelet_cpu_manager_exclusive_cpu_allocation_count 3
kubelet_cpu_manager_pinning_errors_total 1
kubelet_cpu_manager_pinning_requests_total 3
kubelet_cpu_manager_shared_pool_size_millicores 9000
kubelet_device_plugin_alloc_duration_seconds_count{resource_name="example.com/gpu"} 1
kubelet_device_plugin_registration_total{resource_name="example.com/gpu"} 1
kubelet_memory_manager_pinning_errors_total 0
kubelet_pod_resources_endpoint_errors_get{server_api_version="v1"} 1
kubelet_pod_resources_endpoint_requests_total{server_api_version="v1"} 2
kubelet_topology_manager_admission_errors_total 2
kubelet_topology_manager_admission_requests_total 4
`) {
		if !strings.Contains(text, "\n"+line) {
			t.Errorf("%q is missing", line)
		}
	}
	if t.Failed() {
		t.Log(text)
	}
	inKubelet := scrape(
		t, metrics.NewCollector(node, metrics.InKubelet()),
	)
	if strings.Contains(
		inKubelet, "pod_resources_endpoint",
	) {
		t.Error("the kubelet counts the calls on its socket itself")
	}
}

func TestClassesAreCounted(t *testing.T) {
	config := testnode.Config(t, testnode.Small)
	config.Classes.Classes = []class.Class{{Name: "loose", CPUs: class.Shared}, {Name: "unused"}}
	node := testnode.Run(t, config)
	collector := metrics.NewCollector(node)
	for i, pod := range [][2]string{{"loose", "cpu=2 memory=1Gi"}, {"loose", "cpu=2 memory=1Ti"}, {"made-up", ""}} {
		_, err := node.Admit(
			t.Context(), testpod.InClass(pod[0], fmt.Sprint("p", i), pod[1]),
		)
		if (err == nil) != (i == 0) {
			t.Fatalf("%s: %v", pod, err)
		}
	}
	text := scrape(t, collector)
	for line := range strings.Lines(`berth_class_admissions_total{class="loose",outcome="admitted"} 1
berth_class_admissions_total{class="loose",outcome="refused"} 1
berth_class_pods{class="loose"} 1
berth_class_pods{class="unused"} 0
berth_refusals_total{reason="InvalidClass",retryable="false"} 1
kubelet_cpu_manager_pinning_requests_total 0
`) {
		if !strings.Contains(text, "\n"+line) {
			t.Errorf("%q is missing", line)
		}
	}
	if strings.Contains(text, "made-up") {
		t.Error("a pod's own word has become a label")
	}
}
