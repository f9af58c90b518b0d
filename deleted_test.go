package berth_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/checkpoint"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/faultfs"
)

func TestNoDeletionLosesAGrantOrLetsASecondNodeIn(t *testing.T) {
	for name, damage := range map[string]func(dir string) error{
		"the ledger":   func(dir string) error { return os.Remove(dir + "/ledger.jsonl") },
		"its contents": func(dir string) error { return os.Truncate(dir+"/ledger.jsonl", 0) },
		"an older copy": func(dir string) error {
			data, err := os.ReadFile(dir + "/ledger.jsonl")
			clear(data[bytes.IndexByte(data, '\n')+1:])
			return errors.Join(err, os.WriteFile(dir+"/ledger.jsonl", data, 0o600))
		},
		"the lock":         func(dir string) error { return os.Remove(dir + "/lock") },
		"the folder":       os.RemoveAll,
		"the folder above": func(dir string) error { return os.RemoveAll(filepath.Dir(dir)) },
		"a renaming":       func(dir string) error { return os.Rename(dir, dir+".old") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := smallConfig(t)
			config.FS, config.StateDir = nil, filepath.Join(t.TempDir(), "kubelet", "berth")
			stored := func() int {
				s, _, err := ledger.Inspect(config.StateDir)
				if err != nil {
					return 0
				}
				return s.Len()
			}
			// It is not run yet, so that nothing is mended in the background.
			node, err := berth.Open(t.Context(), config)
			must(t, err)
			r := &rig{Node: node, t: t}
			r.admit("a", twoCPUs)
			must(t, damage(config.StateDir))
			_, err = berth.Open(t.Context(), config)
			same(t, errors.Is(err, checkpoint.ErrLocked), true)
			r.admit("b", twoCPUs)
			same(t, stored(), 2)

			must(t, errors.Join(os.RemoveAll(config.StateDir), node.Close()))
			r = open(t, config)
			r.expect("a:active b:active")
			must(t, os.Remove(config.StateDir+"/ledger.jsonl"))
			eventually(t, "an idle node's ledger", func() bool { return stored() == 2 })
		})
	}
}

func TestADeletedRegistrationSocketComesBack(t *testing.T) {
	t.Parallel()
	r := openWithPlugins(t, smallConfig(t))
	must(t, os.RemoveAll(r.config.Devices.Dir))
	eventually(t, "kubelet.sock", func() bool {
		_, err := os.Stat(filepath.Join(r.config.Devices.Dir, "kubelet.sock"))
		return err == nil
	})
	r.plug(berthtest.PluginConfig{})
	same(t, devicesOf(r.admit("a", withGPU)), "gpu0")
}

func TestPodsThatHoldNothingNeedNoSync(t *testing.T) {
	r, syncs := open(t, smallConfig(t)), 0
	r.disk().SetHook(func(op faultfs.Op) error {
		if op == faultfs.SyncFile {
			syncs++
		}
		return nil
	})
	for i := range 50 {
		r.admit(fmt.Sprint("p", i), "burstable cpu=1")
	}
	same(t, syncs, 0)
	r.admit("pinned", twoCPUs)
	same(t, syncs, 1)
}
