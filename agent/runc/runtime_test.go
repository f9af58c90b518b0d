package runc_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/runc"
	"github.com/berth/berth/internal/testing/expect"
)

func TestAMoveThatHangsEndsWithItsContextAndIsNotOvertaken(t *testing.T) {
	runtime := runc.Runtime{Root: t.TempDir()}
	state := filepath.Join(runtime.Root, "stuck", "state.json")
	expect.NoError(t, errors.Join(os.Mkdir(filepath.Dir(state), 0o700), syscall.Mkfifo(state, 0o600)))
	move := func(id string) error {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		return runtime.Move(ctx, berth.Move{RunningContainer: berth.RunningContainer{ID: id}})
	}
	expect.Equal(t, errors.Is(move("stuck"), context.DeadlineExceeded), true)
	expect.Eventually(t, "another container's move", func() bool { return move("gone") == nil })

	// The first call now reads from the pipe. A second would find the container gone, and succeed.
	pipe, err := os.OpenFile(state, os.O_WRONLY, 0)
	expect.NoError(t, errors.Join(err, os.Remove(state)))
	expect.Equal(t, move("stuck") != nil, true)
	expect.NoError(t, pipe.Close())
	expect.Eventually(t, "a later move", func() bool { return move("stuck") == nil })
}
