package checkpoint_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Each append reads the record before it. A new access time would give its sync an inode to write.
func TestAnAppendKeepsTheAccessTime(t *testing.T) {
	dir := t.TempDir()
	log := started(t, nil, dir)
	path := filepath.Join(dir, "ledger.jsonl")
	accessed := time.Unix(1e9, 0)
	must(t, os.Chtimes(path, accessed, time.Time{}))

	must(t, log.Append(item(2), true))

	var stat unix.Stat_t
	must(t, unix.Stat(path, &stat))
	if got := time.Unix(stat.Atim.Unix()); !got.Equal(accessed) {
		t.Errorf("accessed at %v, want %v", got, accessed)
	}
	must(t, log.Close())
}
