package checkpoint_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/testing/expect"
)

// Each append reads the record before it. A new access time would give its sync an inode to write.
func TestAnAppendKeepsTheAccessTime(t *testing.T) {
	dir := t.TempDir()
	log := started(t, nil, dir)
	path := filepath.Join(dir, "ledger.jsonl")
	accessed := time.Unix(1e9, 0)
	expect.NoError(t, os.Chtimes(path, accessed, time.Time{}))

	expect.NoError(t, log.Append(item(2), true))

	var stat unix.Stat_t
	expect.NoError(t, unix.Stat(path, &stat))
	if got := time.Unix(stat.Atim.Unix()); !got.Equal(accessed) {
		t.Errorf("accessed at %v, want %v", got, accessed)
	}
	expect.NoError(t, log.Close())
}
