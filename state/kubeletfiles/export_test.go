package kubeletfiles

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
)

// Left there, the file would pass for a stock kubelet's at the next start, and replace the ledger.
func TestTheMirrorMendsAFileThatAnotherHasWritten(t *testing.T) {
	stale, err := os.ReadFile(filepath.Join("testdata", "v1.34", deviceFileName))
	expect.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		store, err := ledger.Open(t.Context(), ledger.Config{Dir: t.TempDir()})
		expect.NoError(t, err)
		dirs := Dirs{Root: t.TempDir(), DevicePlugins: t.TempDir()}
		ctx, stop := context.WithCancel(t.Context())
		go Mirror(ctx, dirs, store)
		defer func() { stop(); synctest.Wait(); expect.NoError(t, store.Close()) }()
		time.Sleep(time.Second)

		expect.NoError(t, os.WriteFile(filepath.Join(dirs.DevicePlugins, deviceFileName), bytes.TrimSpace(stale), 0o600))
		if !dirs.Supersede(store.Snapshot()) {
			t.Fatal("the stale file does not count as a kubelet's")
		}
		time.Sleep(10 * time.Second)
		if dirs.Supersede(store.Snapshot()) {
			t.Error("the stale file is still there, since the ledger has not changed")
		}
	})
}
