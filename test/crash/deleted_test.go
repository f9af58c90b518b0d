package crash

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/checkpoint"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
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
			config := testnode.SmallConfig(t)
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
			expect.NoError(t, err)
			r := &testnode.Rig{Node: node, T: t}
			r.MustAdmit("a", twoCPUs)
			expect.NoError(t, damage(config.StateDir))
			_, err = berth.Open(t.Context(), config)
			expect.Equal(t, errors.Is(err, checkpoint.ErrLocked), true)
			r.MustAdmit("b", twoCPUs)
			expect.Equal(t, stored(), 2)

			expect.NoError(t, errors.Join(os.RemoveAll(config.StateDir), node.Close()))
			r = testnode.Open(t, config)
			r.ExpectPhases("a:active b:active")
			expect.NoError(t, os.Remove(config.StateDir+"/ledger.jsonl"))
			expect.Eventually(t, "an idle node's ledger", func() bool { return stored() == 2 })
		})
	}
}
