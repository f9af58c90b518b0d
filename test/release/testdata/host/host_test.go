// Package host writes all that a node stores, and reads it again. It is written against the release 9609ca3, and is
// built with that and with today's code.
package host

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/history"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

var (
	dir     = flag.String("dir", "", "the folder with the state, the history, the view and the capture")
	command = flag.String("berth", "", "the berth command")
)

const (
	gpu     = "example.com/gpu"
	classes = `
classes:
- {name: wide, topologyPolicy: fewest-numa-nodes, memory: split}
- {name: cores, namespaces: [default], cpuOptions: {full-pcpus-only: true}, devicePairing: required}
- {name: local, cpus: shared-local}
- {name: mixed, cpus: exclusive-and-shared, memory: unpinned}
`
)

func configOf(t *testing.T) berth.Config {
	t.Helper()
	shape := topology.Synthetic{Sockets: 2, CachesPerNode: 2, CoresPerCache: 4, ThreadsPerCore: 2, MemoryPerNode: 32 << 30}
	config := testnode.Config(t, shape)
	config.FS = nil
	config.StateDir = filepath.Join(*dir, "state")
	config.PodLevelResourceManagers = true
	var err error
	config.Classes, err = berthconfig.Parse([]byte(classes))
	expect.NoError(t, err)
	return config
}

func TestWrite(t *testing.T) {
	config := configOf(t)
	config.Devices.WatchDir = filepath.Dir(testnode.Socket(t))
	node := testnode.Run(t, config)
	recorder, err := history.NewRecorder(node, history.Config{Dir: filepath.Join(*dir, "history")})
	expect.NoError(t, err)
	plugin, err := berthtest.StartPlugin(t.Context(), berthtest.PluginConfig{
		Resource: gpu,
		Socket:   filepath.Join(config.Devices.WatchDir, "gpu.sock"),
		Devices:  []*api.Device{berthtest.Device("gpu0", 0), berthtest.Device("gpu1", 1), berthtest.Device("gpu2", 1)},
	})
	expect.NoError(t, err)
	defer plugin.Stop()
	expect.Eventually(t, "the devices", func() bool {
		count := node.DeviceStatus().Allocatable[gpu]
		return count.Value() == 3
	})
	live(t, node)

	view, err := node.View().Encode()
	expect.NoError(t, err)
	expect.NoError(t, os.WriteFile(filepath.Join(*dir, "view"), view, 0o600))
	_, socket := testnode.Serve(t, node)
	expect.NoError(t, exec.Command(*command, "capture", "--socket", socket, filepath.Join(*dir, "capture")).Run())
	ended, end := context.WithCancel(t.Context())
	end()
	recorder.Run(ended)
}

// live has the node grant, refuse, resize and release.
func live(t *testing.T, node *berth.Node) {
	t.Helper()
	admit := func(name, class string, containers ...string) error {
		pod := testpod.New(name, containers...)
		if class != "" {
			pod.Annotations = map[string]string{"berth/class": class}
		}
		_, err := node.Admit(t.Context(), pod)
		return err
	}
	expect.NoError(t, admit("gone", "", "cpu=1 memory=1Gi"))
	expect.NoError(t, admit("wide", "wide", "cpu=4 memory=40Gi"))
	expect.NoError(t, admit("cores", "cores", "cpu=2 memory=1Gi example.com/gpu=1"))
	expect.NoError(t, admit("local", "local", "cpu=2 memory=1Gi example.com/gpu=1"))
	expect.NoError(t, admit("mixed", "mixed", "cpu=1500m memory=1Gi"))
	expect.NoError(t, admit("inits", "", "init cpu=3 memory=1Gi", "sidecar cpu=1 memory=1Gi", "cpu=2 memory=1Gi"))
	expect.NoError(t, admit("whole", "", "pod cpu=4 memory=2Gi", "cpu=2 memory=1Gi", ""))
	expect.NoError(t, admit("shared", "", "burstable cpu=1"))
	expect.Equal(t, admit("refused", "", "cpu=30 memory=1Gi") != nil, true)
	_, err := node.Resize(t.Context(), testpod.New("gone", "cpu=2 memory=1Gi"))
	expect.NoError(t, err)
	expect.NoError(t, node.Release(t.Context(), "gone"))
}

// TestRead writes what it finds to read.json.
func TestRead(t *testing.T) {
	node, err := berth.Open(t.Context(), configOf(t))
	expect.NoError(t, err)
	expect.NoError(t, node.Close())
	expect.Equal(t, len(node.Report().Displaced)+len(node.Report().Damage), 0)
	expect.Equal(t, node.Snapshot().Len(), 7)

	encoded, err := os.ReadFile(filepath.Join(*dir, "view"))
	expect.NoError(t, err)
	view, err := planner.Decode(encoded)
	expect.NoError(t, err)
	expect.Equal(t, view.Snapshot().Len(), 7)

	var records []history.Record
	last, err := history.Walk(filepath.Join(*dir, "history"), func(record history.Record, _ *history.Moment) bool {
		expect.Equal(t, record.Kind == history.Gap, false)
		records = append(records, record)
		return true
	})
	expect.NoError(t, err)
	lastView, err := last.View()
	expect.NoError(t, err)
	expect.Equal(t, lastView.Snapshot().Len(), 7)

	text, err := json.Marshal(map[string]any{
		"state":   node.Snapshot().Pods(),
		"view":    contentsOf(view),
		"records": records,
		"history": contentsOf(lastView),
	})
	expect.NoError(t, err)
	expect.NoError(t, os.WriteFile(filepath.Join(*dir, "read.json"), text, 0o600))
}

func contentsOf(view *planner.View) map[string]any {
	contents := map[string]any{"config": view.Config(), "pods": view.Snapshot().Pods()}
	for _, pool := range view.Snapshot().Usage().Devices {
		contents[string(pool.Resource)] = pool.Devices
	}
	return contents
}
