// Package runc is for agents that run containers themselves: [Apply] puts Berth's decisions in an OCI
// spec, and [Runtime] moves the containers that runc has started from it.
package runc

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	_ "github.com/opencontainers/cgroups/devices" // without it, a change fails on cgroup v2
	"github.com/opencontainers/runc/libcontainer"

	"github.com/berth/berth"
)

// noQuota lifts a CFS quota.
const noQuota = -1

// Runtime is a berth.Runtime for containers whose ids are runc's. It goes through libcontainer, so
// that runc's own state stays in step, and a later "runc update" does not undo a move.
//
// runc promises that only for the same minor version as this module's, which is 1.5. It is tested with 1.4 too.
type Runtime struct {
	// Root is runc's --root, which is /run/runc by default.
	Root string
}

// underWay has the state folders of the containers that are being moved.
var underWay sync.Map

// Move implements berth.Runtime. libcontainer cannot be interrupted, so if ctx ends first, the move goes on
// in the background. Until it has ended, further moves of that container fail, and so none is overtaken.
func (r Runtime) Move(ctx context.Context, move berth.Move) error {
	folder := filepath.Join(r.Root, move.ID)
	if _, busy := underWay.LoadOrStore(folder, true); busy {
		return fmt.Errorf("move container %s: an earlier move has not ended", move.ID)
	}
	result := make(chan error, 1)
	go func() {
		err := r.move(move)
		underWay.Delete(folder)
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return fmt.Errorf("move container %s: %w", move.ID, context.Cause(ctx))
	}
}

func (r Runtime) move(move berth.Move) error {
	container, err := libcontainer.Load(r.Root, move.ID)
	if err == nil {
		err = set(container, move)
	}
	if err == nil || errors.Is(err, libcontainer.ErrNotExist) || errors.Is(err, libcontainer.ErrNotRunning) {
		return nil
	}
	return fmt.Errorf("move container %s: %w", move.ID, err)
}

func set(container *libcontainer.Container, move berth.Move) error {
	config := container.Config()
	if config.Cgroups == nil || config.Cgroups.Resources == nil {
		return errors.New("it has no cgroup")
	}
	// Copies, since libcontainer goes back to the old values after a failure.
	config.Cgroups = new(*config.Cgroups)
	resources := new(*config.Cgroups.Resources)
	config.Cgroups.Resources, resources.SkipDevices = resources, true
	if !move.CPUs.IsEmpty() {
		resources.CpusetCpus = move.CPUs.String()
	}
	if !move.Mems.IsEmpty() {
		resources.CpusetMems = move.Mems.String()
	}
	if move.Exclusive {
		resources.CpuQuota = noQuota
	}
	// runc 1.3.1 and older stored "no limit" as 0, which would now mean one process.
	if resources.PidsLimit != nil && *resources.PidsLimit == 0 {
		resources.PidsLimit = nil
	}
	return container.Set(config)
}
