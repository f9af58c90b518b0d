package adapter

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/config"
	"k8s.io/kubernetes/pkg/kubelet/status"

	"github.com/berth/berth"
)

// abandonedAfter is when a container that was created and never started no longer counts.
const abandonedAfter = 2 * time.Minute

// kubeletView is what the kubelet hands over at Start.
type kubeletView struct {
	activePods   cm.ActivePodsFunc
	sourcesReady config.SourcesReady
	statuses     status.PodStatusProvider
	runtime      internalapi.RuntimeService
	stop         context.CancelFunc
}

// host is Berth's Host.
type host struct{ *core }

func (h host) ActivePods(context.Context) (uids []types.UID, _ error) {
	k := h.kubelet.Load()
	if k == nil {
		return nil, berth.ErrHostNotReady
	}
	if !k.sourcesReady.AllReady() {
		return nil, berth.ErrPodsNotReady
	}
	for _, pod := range k.activePods() {
		uids = append(uids, pod.UID)
	}
	return uids, nil
}

// RunningContainers asks the runtime, since the kubelet forgets a force-deleted pod that still runs.
func (h host) RunningContainers(ctx context.Context) (running []berth.RunningContainer, _ error) {
	containers, err := h.kubelet.Load().runtime.ListContainers(ctx, &runtimeapi.ContainerFilter{})
	for _, c := range containers {
		if c.GetState() != runtimeapi.ContainerState_CONTAINER_EXITED && !isAbandoned(c, containers) {
			running = append(running, berth.RunningContainer{Pod: podOf(c), Name: c.GetMetadata().GetName(), ID: c.GetId()})
		}
	}
	return running, err
}

func podOf(c *runtimeapi.Container) types.UID {
	return types.UID(c.GetLabels()[kubelettypes.KubernetesPodUIDLabel])
}

// isAbandoned reports whether a container was created and will never start. After a failed or interrupted start,
// the kubelet creates another instance, and leaves the first to its garbage collector.
func isAbandoned(c *runtimeapi.Container, all []*runtimeapi.Container) bool {
	if c.GetState() != runtimeapi.ContainerState_CONTAINER_CREATED {
		return false
	}
	isSuccessor := func(other *runtimeapi.Container) bool {
		isSame := podOf(other) == podOf(c) && other.GetMetadata().GetName() == c.GetMetadata().GetName()
		return isSame && other.GetMetadata().GetAttempt() > c.GetMetadata().GetAttempt()
	}
	return time.Since(time.Unix(0, c.GetCreatedAt())) > abandonedAfter || slices.ContainsFunc(all, isSuccessor)
}

// mover is Berth's Runtime.
type mover struct{ *core }

func (m mover) Move(ctx context.Context, move berth.Move) error {
	runtime := m.kubelet.Load().runtime
	// The state comes first: an update to a container in mid-start can succeed without effect.
	before, err := runtime.ContainerStatus(ctx, move.ID, false)
	if grpcstatus.Code(err) == codes.NotFound || err == nil && before.GetStatus().GetState() == runtimeapi.ContainerState_CONTAINER_EXITED {
		return nil
	}
	if err != nil {
		return err
	}
	update := &runtimeapi.LinuxContainerResources{CpusetCpus: move.CPUs.String(), CpusetMems: move.Mems.String()}
	update.CpuQuota, update.CpuPeriod = m.quotaChange(move, before.GetStatus().GetResources().GetLinux())
	if update.GetCpuQuota() != 0 {
		m.reviewQuota(move.Pod)
	}
	err = runtime.UpdateContainerResources(ctx, move.ID, &runtimeapi.ContainerResources{Linux: update})
	if err == nil && before.GetStatus().GetState() == runtimeapi.ContainerState_CONTAINER_CREATED {
		return errors.New("it has not started yet")
	}
	return err
}
