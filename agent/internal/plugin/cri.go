package plugin

// A node can have two runtimes, such as Docker's containerd beside that of k3s. The other one answers on its socket too,
// and would take every move for one of a container that has ended. So the CRI socket is compared with NRI.

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/kubehost"
)

const probeTimeout = time.Second

// hasCRI reports whether moves can go through Config.CRI.
func (p *Plugin) hasCRI() bool { return p.config.CRI != nil && p.criError() == nil }

func (p *Plugin) criError() error {
	if err := p.criFault.Load(); err != nil {
		return *err
	}
	return nil
}

// noteCRI records the result of a check. A check that was cut short, or that a slow runtime has outlasted, has none.
func (p *Plugin) noteCRI(err error) {
	if code := status.Code(err); code != codes.DeadlineExceeded && code != codes.Canceled {
		p.criFault.Store(&err)
	}
}

// usesCRI is false without --runtime-socket. A runtime that takes all moves through NRI needs CRI only for leaving a pool.
func (p *Plugin) usesCRI(runtime runtimeTraits) bool {
	return p.config.CRI != nil && (!runtime.takesUnasked || p.config.PoolFile != "")
}

// probeCRI is for the reconciliation.
func (p *Plugin) probeCRI(ctx context.Context) {
	runtime := p.connection.Load()
	if runtime == nil || !p.usesCRI(runtime.runtimeTraits) {
		return
	}
	err := p.checkCRIVersion(ctx, runtime.runtimeTraits)
	if err == nil && !runtime.sharesContainers.Load() {
		err = p.checkCRIContainer(ctx, runtime)
	}
	p.noteCRI(err)
}

// checkCRIVersion can be called from a handler, since the runtime takes no lock to answer.
func (p *Plugin) checkCRIVersion(ctx context.Context, nri runtimeTraits) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	reply, err := p.config.CRI.Client.Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return fmt.Errorf("no CRI service answers on --runtime-socket: %w", err)
	}
	if reply.GetRuntimeName() != nri.name || reply.GetRuntimeVersion() != nri.release {
		return fmt.Errorf("--runtime-socket belongs to %s %s, and the NRI socket to %v",
			reply.GetRuntimeName(), reply.GetRuntimeVersion(), nri)
	}
	return nil
}

// checkCRIContainer tells two runtimes of one version apart, as soon as a container runs.
func (p *Plugin) checkCRIContainer(ctx context.Context, runtime *connection) error {
	id := p.anyStartedContainer()
	if id == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := p.config.CRI.Client.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	if err == nil {
		runtime.sharesContainers.Store(true)
		return nil
	}
	if _, runs := p.containerState(id); !runs {
		return nil
	}
	return fmt.Errorf("the runtime on --runtime-socket does not show the container %s, which NRI does: %w", id, err)
}

func (p *Plugin) anyStartedContainer() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, c := range p.containers {
		if c.started {
			return id
		}
	}
	return ""
}

// updateOverCRI must not be called from a handler, since the runtime turns the call into an NRI event.
// It leaves the pod's quota to the reconciliation.
func (p *Plugin) updateOverCRI(ctx context.Context, move berth.Move) error {
	return kubehost.Runtime{Pods: p.config.Specs, CRI: p.config.CRI}.Move(ctx, move)
}
