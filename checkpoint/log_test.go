package checkpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/checkpoint"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
)

func item(n int) []byte { return fmt.Appendf(nil, `{"n":%d}`, n) }

func items(count int) (all [][]byte) {
	for n := range count {
		all = append(all, item(n))
	}
	return all
}

// started returns a log that holds item 0 in its snapshot, and item 1 as a synced append.
func started(t *testing.T, fsys checkpoint.FS, dir string) *checkpoint.Log {
	t.Helper()
	log, _, err := checkpoint.Open(fsys, dir)
	expect.NoError(t, err)
	expect.NoError(t, log.Snapshot(items(1)))
	expect.NoError(t, log.Append(item(1), true))
	return log
}

func reopen(fsys checkpoint.FS, dir string) (checkpoint.Contents, error) {
	log, contents, err := checkpoint.Open(fsys, dir)
	if err != nil {
		return contents, err
	}
	return contents, log.Close()
}

func holds(contents checkpoint.Contents, count int) bool {
	return contents.Damage == nil && slices.EqualFunc(contents.Records, items(count), bytes.Equal)
}

func TestRecordsSurviveClose(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "folder")
	log := started(t, nil, dir)
	expect.NoError(t, log.Append(item(2), false))
	if _, err := reopen(nil, dir); !errors.Is(err, checkpoint.ErrLocked) {
		t.Errorf("a second Open gave %v", err)
	}
	expect.NoError(t, log.Close())
	if contents, err := reopen(nil, dir); err != nil || !holds(contents, 3) || contents.TornBytes != 0 {
		t.Errorf("got %s, %v", contents.Records, err)
	}
}

func TestPowerCutDropsOnlyUnsyncedRecords(t *testing.T) {
	for name, test := range map[string]struct {
		survive []int // bytes of each of two unsynced records; -1 for all
		records int
		dropped bool
	}{
		"both lost":           {[]int{0, 0}, 2, false},
		"both kept":           {[]int{-1, -1}, 4, false},
		"torn":                {[]int{-1, 20}, 3, true},
		"the later page only": {[]int{0, -1}, 2, true},
	} {
		disk := &faultfs.FS{}
		log := started(t, disk, "dir")
		expect.NoError(t, errors.Join(log.Append(item(2), false), log.Append(item(3), false)))
		contents, err := reopen(disk.PowerCut(func(size int) int {
			kept := test.survive[0]
			test.survive = test.survive[1:]
			return int(min(uint(kept), uint(size)))
		}), "dir")
		if err != nil || !holds(contents, test.records) || test.dropped != (contents.TornBytes > 0) {
			t.Errorf("%s: got %s, dropped %d, %v", name, contents.Records, contents.TornBytes, err)
		}
	}
}

func TestAFailedWriteOrSyncNeedsASnapshot(t *testing.T) {
	for _, failing := range []faultfs.Op{faultfs.Write, faultfs.SyncFile} {
		disk := &faultfs.FS{}
		log := started(t, disk, "dir")
		disk.SetHook(func(op faultfs.Op) error {
			if op == failing {
				return syscall.EIO
			}
			return nil
		})
		if err := log.Append(item(9), true); !errors.Is(err, syscall.EIO) {
			t.Fatalf("got %v", err)
		}
		disk.SetHook(nil)
		if err := log.Append(item(9), true); !errors.Is(err, checkpoint.ErrNeedsSnapshot) {
			t.Fatalf("after a failed %s, got %v", failing, err)
		}
		expect.NoError(t, errors.Join(log.Snapshot(items(2)), log.Append(item(2), true)))
		if contents, err := reopen(disk.PowerCut(nil), "dir"); err != nil || !holds(contents, 3) {
			t.Errorf("got %s, %v", contents.Records, err)
		}
	}
}

func TestAFullLogTakesNothingMore(t *testing.T) {
	log := started(t, &faultfs.FS{}, "dir")
	for _, data := range [][]byte{fmt.Appendf(nil, `{"n":"%s"}`, strings.Repeat("x", 1<<20)), item(2)} {
		if err := log.Append(data, false); !errors.Is(err, checkpoint.ErrNeedsSnapshot) {
			t.Errorf("a record of %d bytes gave %v", len(data), err)
		}
	}
}

func TestDamageKeepsEveryIntactRecordAndACopy(t *testing.T) {
	dir := t.TempDir()
	log := started(t, nil, dir)
	expect.NoError(t, errors.Join(log.Append(item(2), true), log.Close()))
	path := filepath.Join(dir, "ledger.jsonl")
	sound, err := os.ReadFile(path)
	expect.NoError(t, err)
	_, end, _ := bytes.Cut(sound, item(0))
	end = end[len("}\n")+50:] // from within the next record to within the seal
	for name, test := range map[string]struct{ from, to, kept, note string }{
		"the header":   {"berth-check", "birth-check", `{"n":0}{"n":1}{"n":2}`, "header"},
		"the snapshot": {`"n":0`, `"n":9`, `{"n":1}{"n":2}`, "and with them 1 records"},
		"a newline":    {`"n":1}}` + "\n", `"n":1}}x`, `{"n":0}{"n":2}`, "and with them 1 records"},
		"the last":     {`"n":2`, "\x00\x00\x00\x00\x00", `{"n":0}{"n":1}`, "and with them 1 records"},
		"the end":      {string(end[:140]), strings.Repeat("\xff", 140), `{"n":0}`, "no unfinished write"},
		"all":          {string(sound), "not ours", "", "unreadable"},
	} {
		damaged := bytes.Replace(sound, []byte(test.from), []byte(test.to), 1)
		expect.NoError(t, os.WriteFile(path, damaged, 0o600))
		log, contents, err := checkpoint.Open(nil, dir)
		expect.NoError(t, err)
		if kept := bytes.Join(contents.Records, nil); string(kept) != test.kept || !strings.Contains(fmt.Sprint(contents.Damage), test.note) {
			t.Errorf("%s: kept %s, and reports %q", name, kept, contents.Damage)
		}
		aside := log.SetAside()
		expect.NoError(t, errors.Join(log.Snapshot(contents.Records), log.Close()))
		if copied, err := os.ReadFile(aside); err != nil || !bytes.Equal(copied, damaged) {
			t.Errorf("%s: the copy differs (%v)", name, err)
		}
	}
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	body := `"seq":1,"synced":0,"data":{"format":"berth-checkpoint","version":4}}`
	text := fmt.Sprintf(`{"crc":"%08x",%s`+"\n", crc32.Checksum([]byte(body), crc32.MakeTable(crc32.Castagnoli)), body)
	path := filepath.Join(t.TempDir(), "ledger.jsonl")
	expect.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	_, err := reopen(nil, filepath.Dir(path))
	if after, _ := os.ReadFile(path); !errors.Is(err, checkpoint.ErrNewerVersion) || !strings.Contains(err.Error(), path) || string(after) != text {
		t.Errorf("got %v; the file now holds %q", err, after)
	}
}

func TestReadBesideAWriterSeesNoDamage(t *testing.T) {
	dir := t.TempDir()
	log, written := started(t, nil, dir), make(chan error, 1)
	go func() {
		large := fmt.Appendf(nil, `{"n":"%s"}`, strings.Repeat("x", 9000))
		var err error
		for i := 0; i < 500 && err == nil; i++ {
			if err = log.Append(large, true); errors.Is(err, checkpoint.ErrNeedsSnapshot) {
				err = log.Snapshot(items(2))
			}
		}
		written <- errors.Join(err, log.Close())
	}()
	for len(written) == 0 {
		if contents, err := checkpoint.Read(dir); err != nil || contents.Damage != nil || len(contents.Records) < 2 {
			t.Errorf("got %d records, %q, %v", len(contents.Records), contents.Damage, err)
		}
	}
	expect.NoError(t, <-written)
}
