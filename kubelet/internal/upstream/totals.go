package upstream

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"
	"k8s.io/kubelet/config/v1beta1"
	"k8s.io/kubernetes/pkg/kubelet/eviction"
	evictionapi "k8s.io/kubernetes/pkg/kubelet/eviction/api"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/berth/berth/topology"
)

// Totals is the kubelet's check of a pod's requests against the node's allocatable resources.
type Totals struct{ handler lifecycle.PodAdmitHandler }

// nodeFacts are what the kubelet makes a node's status of, beside cAdvisor's description of the machine.
type nodeFacts struct {
	maxPods, podsPerCore int
	devices, reserved    v1.ResourceList
}

// NewTotals takes a configuration with its defaults, and the count of the healthy devices of each resource.
func NewTotals(ctx context.Context, m *topology.Machine, conf *v1beta1.KubeletConfiguration, devices v1.ResourceList) (*Totals, error) {
	reserved, err := Reservation(m, conf)
	if err != nil {
		return nil, err
	}
	node := &v1.Node{}
	node.Labels = map[string]string{v1.LabelOSStable: "linux"}
	if err := setStatus(ctx, node, m, nodeFacts{int(conf.MaxPods), int(conf.PodsPerCore), devices, reserved}); err != nil {
		return nil, err
	}
	getNode := func(context.Context, bool) (*v1.Node, error) { return node, nil }
	keepDevices := func(*framework.NodeInfo, *lifecycle.PodAdmitAttributes) error { return nil }
	return &Totals{lifecycle.NewPredicateAdmitHandler(getNode, lifecycle.NewAdmissionFailureHandlerStub(), keepDevices)}, nil
}

// Check returns the reason for refusing a pod beside the others, or "".
func (t *Totals) Check(ctx context.Context, pod *v1.Pod, others []*v1.Pod) string {
	return ask(ctx, t.handler, &lifecycle.PodAdmitAttributes{Pod: pod, OtherPods: others}).Reason
}

// Reservation returns the CPU and the memory that a kubelet takes off the node's capacity.
func Reservation(m *topology.Machine, conf *v1beta1.KubeletConfiguration) (v1.ResourceList, error) {
	policies, policyErr := reservationsOf(conf)
	thresholds, thresholdErr := eviction.ParseThresholdConfig(nil, conf.EvictionHard, nil, nil, nil)
	memory, memoryErr := resource.ParseQuantity(conf.SystemReserved["memory"])
	for _, threshold := range thresholds {
		if threshold.Signal == evictionapi.SignalMemoryAvailable {
			capacity := resource.NewQuantity(describeMachine(m).Memory, resource.BinarySI)
			memory.Add(*evictionapi.GetThresholdQuantity(threshold.Value, capacity))
		}
	}
	reserved := v1.ResourceList{v1.ResourceCPU: policies.total[v1.ResourceCPU], v1.ResourceMemory: memory}
	return reserved, errors.Join(policyErr, thresholdErr, memoryErr)
}

// infoOf returns a getter of cAdvisor's description, in the type that the kubelet's function takes.
func infoOf[Info, Result any](discover func(klog.Logger, *Info) (Result, error), m *topology.Machine) func() (*Info, error) {
	return func() (*Info, error) { return machineFor(discover, m) }
}
