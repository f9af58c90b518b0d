package adapter

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/kubernetes/pkg/kubelet/cm/admission"
	kubeletcpumanager "k8s.io/kubernetes/pkg/kubelet/cm/cpumanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"

	"github.com/berth/berth"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// inKubeletsWords returns what a kubelet says when it refuses a pod for this cause. Alerts and scripts
// match those phrases, so a refusal starts with one, and goes on with Berth's explanation.
func (m *core) inKubeletsWords(pod *v1.Pod, err error) string {
	cause := errors.New("an error in Berth")
	if refusal, ok := errors.AsType[*berth.Refusal](err); ok {
		cause = m.kubeletsError(pod, refusal)
	}
	return admission.GetPodAdmitResult(cause).Message
}

func (m *core) kubeletsError(pod *v1.Pod, refusal *berth.Refusal) error {
	switch refusal.Reason {
	case state.TopologyAffinityError:
		return m.affinityError(pod)
	case state.SMTAlignmentError:
		return m.smtError(refusal)
	case state.EmptyPodSharedPoolError:
		// Under a strict policy, a kubelet finds no hints for such a pod, and gets no further.
		if policy := m.node.Config().Alignment.Policy; policy == topology.PolicyRestricted || policy == topology.PolicySingleNUMANode {
			return m.affinityError(pod)
		}
		return admission.NewEmptyPodSharedPoolError(emptyPoolError(pod, refusal))
	default:
		return m.shortageError(refusal)
	}
}

func (m *core) affinityError(pod *v1.Pod) error {
	const failed = "pod with pod-level resources failed admission "
	switch config := m.node.Config(); {
	case !config.PodLevelResourceManagers || !resourcehelper.IsPodLevelResourcesSet(pod):
		return topologymanager.NewTopologyAffinityError()
	case config.Alignment.Scope == topology.ScopePod:
		return topologymanager.NewPodLevelTopologyAffinityError(failed + "under pod-scope topology manager")
	default:
		return topologymanager.NewPodLevelTopologyAffinityError(failed + "with a container-level topology manager")
	}
}

func (m *core) smtError(refusal *berth.Refusal) error {
	held := m.node.Snapshot().Usage().CPUs
	free := m.node.Snapshot().Allocatable().CPUs.Minus(held).CPUSet()
	err := kubeletcpumanager.SMTAlignmentError{RequestedCPUs: int(refusal.Requested), CpusPerCore: 1}
	for _, core := range m.node.Config().Machine.Cores {
		err.CpusPerCore = max(err.CpusPerCore, core.Size())
		if core.IsSubsetOf(free) {
			err.AvailablePhysicalCPUs += core.Size()
		}
	}
	err.CausedByPhysicalCPUs = err.RequestedCPUs%err.CpusPerCore == 0
	return err
}

func emptyPoolError(pod *v1.Pod, refusal *berth.Refusal) error {
	requests, pool := "cpu", "cpus"
	if refusal.Resource == v1.ResourceMemory {
		requests, pool = "memory", "memory"
	}
	isInit := slices.ContainsFunc(pod.Spec.InitContainers, func(c v1.Container) bool {
		return c.Name == refusal.Container && c.RestartPolicy == nil
	})
	if isInit {
		return fmt.Errorf("pod rejected, pod has shared init containers but no %s available for them", pool)
	}
	return fmt.Errorf("pod rejected, sum of exclusive container %s requests equals pod budget, leaving no %s for shared containers", requests, pool)
}

func (m *core) shortageError(refusal *berth.Refusal) error {
	resource := refusal.Resource
	var free int64
	for _, node := range refusal.Free {
		free += node.Quantity
	}
	pool, isDevice := m.node.Snapshot().Usage().Pool(resource)
	switch {
	case refusal.Err != nil:
		return refusal.Err // a plugin's
	case resource == v1.ResourceCPU:
		return fmt.Errorf("not enough cpus available to satisfy request: requested=%d, available=%d", refusal.Requested, free)
	case resource == v1.ResourceMemory || strings.HasPrefix(string(resource), v1.ResourceHugePagesPrefix):
		return errors.New("[memorymanager] failed to get the default NUMA affinity, no NUMA nodes with enough memory is available")
	case isDevice && (!pool.Connected() || pool.Healthy.IsEmpty()):
		return fmt.Errorf("no healthy devices present; cannot allocate unhealthy devices %s", resource)
	case isDevice && len(refusal.Free) > 0:
		return fmt.Errorf("requested number of devices unavailable for %s. Requested: %d, Available: %d", resource, refusal.Requested, free)
	default:
		return errors.New(refusal.Detail)
	}
}
