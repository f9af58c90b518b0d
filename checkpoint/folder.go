package checkpoint

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth/berth/internal/flock"
)

const lockName = "lock"

// folder is the lock on a real state folder. Operators delete state files under running nodes, so it
// locks the folder's path too, and can tell when the files are no longer there.
type folder struct {
	dir  string
	path flock.Path
	lock *os.File
	// log is the file that the last snapshot installed, and reader has it open.
	log    fs.FileInfo
	reader *os.File
	// lastAt is the offset of the last record in it, and last how that begins: with its checksum and number.
	lastAt int64
	last   [32]byte
}

// renew creates and locks the folder and its lock file, if they are not there.
func (f *folder) renew() error {
	if f.hasLockFile() {
		return nil
	}
	if err := makeDir(f.dir); err != nil {
		return err
	}
	first := f.lock == nil
	if _, err := os.Stat(filepath.Join(f.dir, lockName)); first && err != nil {
		// A folder that has been deleted must not get another's lock file, which would keep its owner out.
		if err := flock.CheckPath(f.dir); err != nil {
			return err
		}
	}
	lock, err := os.OpenFile(filepath.Join(f.dir, lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := flock.TryLock(lock); err != nil {
		return errors.Join(err, lock.Close())
	}
	if !first {
		_ = flock.Release(f.lock) // that file is gone
	}
	f.lock = lock
	f.path.Hold(f.dir)
	return nil
}

func (f *folder) hasLockFile() bool {
	if f.lock == nil {
		return false
	}
	held, heldErr := f.lock.Stat()
	found, foundErr := os.Stat(filepath.Join(f.dir, lockName))
	return heldErr == nil && foundErr == nil && os.SameFile(held, found)
}

// noteLog follows a snapshot.
func (f *folder) noteLog(raw []byte) error {
	reader, err := os.Open(filepath.Join(f.dir, logName))
	if err != nil {
		return err
	}
	log, err := reader.Stat()
	if err != nil {
		return errors.Join(err, reader.Close())
	}
	keepAccessTime(reader)
	_ = f.reader.Close() // nil at first
	f.log, f.reader = log, reader
	f.noteRecord(0, raw)
	return nil
}

func (f *folder) noteRecord(at int64, record []byte) {
	f.lastAt = at
	copy(f.last[:], record)
}

// hasLastRecord is false if the file has been overwritten, as with a backup.
func (f *folder) hasLastRecord() bool {
	var found [len(f.last)]byte
	_, err := f.reader.ReadAt(found[:], f.lastAt)
	return err == nil && found == f.last
}

// hasLog reports whether the last snapshot's file is in its place. Appends never change its size.
func (f *folder) hasLog() bool {
	return isSameFile(f.reader.Name(), f.log)
}

func (f *folder) Close() error {
	_ = f.reader.Close() // nil if no snapshot was written
	f.path.Release()
	return flock.Release(f.lock)
}

func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return err
	}
	if err := makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return OS{}.Sync(filepath.Dir(dir))
}
