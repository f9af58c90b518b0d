package snippets

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/devicemanager/dra"
)

var (
	path, dir, socket string
	host              berth.Host
	runtime           berth.Runtime
	claims            dra.Claims
	resourceSlices    []resourceapi.ResourceSlice
)

// setUp reports whether the snippet can be run.
func setUp(t *testing.T) bool {
	t.Helper()
	setUpNode(t)
	dir = scratch(t)
	path = filepath.Join(dir, "kubelet.yaml")
	socket = filepath.Join(dir, "berth.sock")
	check(t, os.WriteFile(path, []byte("topologyManagerPolicy: best-effort\n"), 0o600))
	prometheus.DefaultRegisterer = prometheus.NewRegistry()
	return true
}
