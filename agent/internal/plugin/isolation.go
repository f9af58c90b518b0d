package plugin

import (
	"context"

	"github.com/containerd/nri/pkg/api"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/cgroups"
	"github.com/berth/berth/isolation"
)

func (p *Plugin) newIsolation() *isolation.Reconciler {
	config := p.config.Isolation
	config.CgroupOf = p.cgroupOf
	config.PartitionsByDefault = true
	return isolation.New(config)
}

// Isolation is for its status, and for its Release after Run.
func (p *Plugin) Isolation() *isolation.Reconciler { return p.isolation }

func (p *Plugin) cgroupOf(running berth.RunningContainer) string {
	c, _ := p.containerState(running.ID)
	cgroup, err := cgroups.PathOf(c.cgroupsPath)
	if err != nil {
		return ""
	}
	return cgroup
}

// StartContainer comes when the runtime has made the container's cgroup, and has yet to run its program.
func (h *handlers) StartContainer(ctx context.Context, pod *api.PodSandbox, c *api.Container) error {
	ctx, cancel := h.limit(ctx)
	defer cancel()
	err := h.isolation.BeforeStart(ctx, h.node, runningContainer(pod, c))
	if err != nil && h.mustStart(pod, c) {
		return nil // the report has the failure
	}
	return err
}
