package adapter

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"k8s.io/component-base/metrics/legacyregistry"
	kubeletmetrics "k8s.io/kubernetes/pkg/kubelet/metrics"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/metrics"
	"github.com/berth/berth/podresources"
)

// describe returns each metric's labels, by its name.
func describe(collectors ...prometheus.Collector) map[string]string {
	descs, labels := make(chan *prometheus.Desc, 100), map[string]string{}
	for _, collector := range collectors {
		collector.Describe(descs)
	}
	close(descs)
	for desc := range descs {
		parts := regexp.MustCompile(`fqName: "([^"]+)".*variableLabels: (.*)`).FindStringSubmatch(desc.String())
		labels[parts[1]] = parts[2]
	}
	return labels
}

func TestTheKubeletsMetricsAreBerths(t *testing.T) {
	kubeletmetrics.Register()
	theirs := describe(
		kubeletmetrics.CPUManagerPinningRequestsTotal, kubeletmetrics.CPUManagerPinningErrorsTotal, kubeletmetrics.CPUManagerSharedPoolSizeMilliCores,
		kubeletmetrics.CPUManagerExclusiveCPUsAllocationCount, kubeletmetrics.CPUManagerAllocationPerNUMA, kubeletmetrics.MemoryManagerPinningRequestTotal,
		kubeletmetrics.MemoryManagerPinningErrorsTotal, kubeletmetrics.TopologyManagerAdmissionRequestsTotal, kubeletmetrics.TopologyManagerAdmissionErrorsTotal,
		kubeletmetrics.TopologyManagerAdmissionDuration, kubeletmetrics.ContainerAlignedComputeResources, kubeletmetrics.ContainerAlignedComputeResourcesFailure,
		kubeletmetrics.DevicePluginRegistrationCount, kubeletmetrics.DevicePluginAllocationDuration, kubeletmetrics.PodResourcesEndpointRequestsTotalCount,
		kubeletmetrics.PodResourcesEndpointErrorsGetAllocatableCount, kubeletmetrics.AdmissionRejectionsTotal, kubeletmetrics.DRAOperationsDuration, kubeletmetrics.DRAGRPCOperationsDuration,
	)
	r := newRig(t)
	ours := describe(metrics.NewCollector(r.node))
	for name, labels := range theirs {
		expect.Equal(t, name+ours[name], name+labels)
	}

	r.add(testpod.New("a", wholeNode))
	families, err := legacyregistry.DefaultGatherer.Gather()
	expect.NoError(t, err)
	var found []string
	for _, family := range families {
		if name := family.GetName(); name == "kubelet_cpu_manager_exclusive_cpu_allocation_count" || name == "berth_pods" {
			found = append(found, name)
			expect.Equal(t, name == "berth_pods" || family.GetMetric()[0].GetGauge().GetValue() == 4, true)
		}
	}
	expect.Equal(t, strings.Join(found, " "), "berth_pods kubelet_cpu_manager_exclusive_cpu_allocation_count")
}

func TestAPodWithoutClaimsCountsAmongTheDRAOperations(t *testing.T) {
	r := newRig(t)
	collector := metrics.NewCollector(r.node)
	pod := r.add(testpod.New("a", wholeNode))
	expect.NoError(t, r.PrepareDynamicResources(t.Context(), pod))
	expect.NoError(t, r.UnprepareDynamicResources(t.Context(), pod))
	expect.Equal(t, testutil.CollectAndCount(collector, "dra_operations_duration_seconds"), 2)
}

func TestBerthHasASocketOfItsOwn(t *testing.T) {
	r := newRig(t)
	r.add(testpod.New("a", wholeNode))
	client, err := podresources.Dial(filepath.Join(r.dir, "berth.sock"))
	expect.NoError(t, err)
	defer client.Close()
	expect.Eventually(t, "the socket", func() bool {
		state, _ := client.GetState(t.Context(), &berthv1.GetStateRequest{})
		return len(state.GetPods()) == 1
	})
}
