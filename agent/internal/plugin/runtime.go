package plugin

import (
	"context"
	"errors"
	"time"

	"github.com/containerd/nri/pkg/api"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/version"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/berth/berth"
)

const probeTimeout = time.Second

// runtimeTraits says which of NRI's two ways to update a container cannot hang a runtime. The zero
// value, for a runtime that is not known, trusts neither.
type runtimeTraits struct {
	// takesUnasked is false up to containerd 2.3.4, and for CRI-O. They and their NRI library take two
	// locks in opposite orders, so an update outside a reply can deadlock with any event.
	takesUnasked bool
	// takesReplies is false for CRI-O. An update in a reply waits out a container's graceful stop with
	// the NRI lock held, and no event tells that a stop has begun.
	takesReplies bool
	// name has the version too.
	name string
}

func traitsOf(name, release string) runtimeTraits {
	if name != "containerd" {
		return runtimeTraits{}
	}
	parsed, err := version.ParseSemantic(release)
	return runtimeTraits{
		takesUnasked: err == nil && parsed.AtLeast(version.MustParseSemantic("2.4.0")),
		takesReplies: true,
	}
}

// Configure learns which runtime this is. It subscribes to every event that has a handler.
func (h *handlers) Configure(_ context.Context, _, name, release string) (api.EventMask, error) {
	h.traits = traitsOf(name, release)
	h.traits.name = name + " " + release
	if !h.traits.takesUnasked && h.config.CRI == nil {
		h.logger.Error(nil, "Without --runtime-socket, containers on this runtime move only when another is created or stops",
			"runtime", name, "version", release)
	}
	return 0, nil
}

// probeCRI notes whether the socket can be reached. A runtime that is only slow counts as there.
func (p *Plugin) probeCRI(ctx context.Context) {
	if p.config.CRI == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := p.config.CRI.Version(ctx, &runtimeapi.VersionRequest{})
	p.hasCRI.Store(status.Code(err) != codes.Unavailable)
}

// updateUnasked is for a runtime that takes such updates. That makes them under its lock for events,
// and a call cannot be taken back. So only one is sent at a time: a queue of them in the runtime would
// keep containers from starting, and go out of date.
func (p *Plugin) updateUnasked(ctx context.Context, runtime *connection, move berth.Move) error {
	if err := runtime.unasked.Acquire(ctx, 1); err != nil {
		return err
	}
	defer runtime.unasked.Release(1)
	if _, differs := p.belongsElsewhere(move.RunningContainer, move.CPUs.String()); differs {
		return errors.New("its place has changed meanwhile")
	}
	// The call takes no context, and ends with the connection.
	failed, err := runtime.stub.UpdateContainers([]*api.ContainerUpdate{updateFor(move)})
	if err == nil && len(failed) > 0 {
		return errors.New("the runtime could not update it")
	}
	return err
}

// updateOverCRI must not be called from a handler, since the runtime turns the call into an NRI event.
func updateOverCRI(ctx context.Context, cri runtimeapi.RuntimeServiceClient, move berth.Move) error {
	resources := &runtimeapi.LinuxContainerResources{CpusetCpus: move.CPUs.String(), CpusetMems: move.Mems.String()}
	if move.Exclusive {
		resources.CpuQuota = noQuota
	}
	_, err := cri.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{ContainerId: move.ID, Linux: resources})
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}
