package plugin

import (
	"context"
	"errors"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/berth/berth"
)

// runtimeTraits says which of NRI's two ways to update a container cannot hang a runtime. The zero
// value, for a runtime that is not known, trusts neither.
type runtimeTraits struct {
	// takesUnasked is false up to containerd 2.3.4, and for CRI-O. They and their NRI library take two
	// locks in opposite orders, so an update outside a reply can deadlock with any event.
	takesUnasked bool
	// takesReplies is false for CRI-O. An update in a reply waits out a container's graceful stop with
	// the NRI lock held, and no event tells that a stop has begun.
	takesReplies bool
	// lacksValidator is true before containerd 2.2, which cannot be made to require a plugin.
	lacksValidator bool

	name, release string
}

func (t runtimeTraits) String() string { return t.name + " " + t.release }

func traitsOf(name, release string) runtimeTraits {
	traits := runtimeTraits{name: name, release: release, takesReplies: name == "containerd"}
	if parsed, err := version.ParseSemantic(release); err == nil && name == "containerd" {
		traits.takesUnasked = parsed.AtLeast(version.MustParseSemantic("2.4.0"))
		traits.lacksValidator = parsed.LessThan(version.MustParseSemantic("2.2.0"))
	}
	return traits
}

// Configure learns which runtime this is. It subscribes to every event that has a handler.
func (h *handlers) Configure(ctx context.Context, _, name, release string) (api.EventMask, error) {
	h.traits = traitsOf(name, release)
	if !h.traits.takesUnasked && h.config.CRI == nil {
		h.logger.Error(nil, "Without --runtime-socket, containers on this runtime move only when another is created or stops",
			"runtime", name, "version", release)
	}
	if h.usesCRI(h.traits) {
		h.noteCRI(h.checkCRIVersion(ctx, h.traits))
	}
	return 0, nil
}

// updateUnasked is for a runtime that takes such updates. That makes them under its lock for events,
// and a call cannot be taken back. So only one is sent at a time: a queue of them in the runtime would
// keep containers from starting, and go out of date.
func (p *Plugin) updateUnasked(ctx context.Context, runtime *connection, move berth.Move) error {
	if err := runtime.unasked.Acquire(ctx, 1); err != nil {
		return err
	}
	defer runtime.unasked.Release(1)
	if _, differs := p.belongsElsewhere(move.RunningContainer, listOf(move.CPUs)); differs {
		return errors.New("its place has changed meanwhile")
	}
	// The call takes no context, and ends with the connection.
	failed, err := runtime.stub.UpdateContainers([]*api.ContainerUpdate{p.updateFor(move)})
	if err == nil && len(failed) > 0 {
		return errors.New("the runtime could not update it")
	}
	return err
}
