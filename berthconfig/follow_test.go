//go:build unix

package berthconfig_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/internal/testing/expect"
)

// A read from a pipe would stay stuck even after a file has taken the pipe's place again.
func TestAReloadDoesNotOpenAPipe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "classes.yaml")
	expect.NoError(t, os.WriteFile(path, []byte("classes: []"), 0o600))
	var config berth.Config
	expect.NoError(t, berthconfig.Follow(&config, path))
	expect.NoError(t, os.Remove(path))
	expect.NoError(t, syscall.Mkfifo(path, 0o600))
	_, err := config.ReloadPolicies(t.Context(), config.ForPlanner())
	expect.Equal(t, err != nil && strings.Contains(err.Error(), "not a regular file"), true)
}
