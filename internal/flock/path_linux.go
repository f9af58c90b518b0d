package flock

import (
	"hash/fnv"
	"io"
	"iter"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Path marks a folder's path as in use, in a way that outlasts the folder's deletion.
//
// Each folder above it, up to its mount point, gets a lock on the one byte that the rest of the path
// hashes to. A folder can take only read locks, so the mark keeps nobody out by itself: see CheckPath.
// Folders that cannot be opened or locked are passed over. The zero value marks nothing.
type Path struct{ marks []mark }

type mark struct {
	folder *os.File
	offset int64
}

func (m mark) lock(command int, kind int16) (unix.Flock_t, error) {
	lock := unix.Flock_t{Type: kind, Whence: io.SeekStart, Start: m.offset, Len: 1}
	err := unix.FcntlFlock(m.folder.Fd(), command, &lock)
	return lock, err
}

// Hold marks dir, and then drops the earlier marks.
func (p *Path) Hold(dir string) {
	var marks []mark
	for m := range marksOf(dir) {
		_, _ = m.lock(unix.F_OFD_SETLK, unix.F_RDLCK)
		marks = append(marks, m)
	}
	p.Release()
	p.marks = marks
}

// Release unlocks before it closes, for the reason that [Release] gives.
func (p *Path) Release() {
	for _, m := range p.marks {
		_, _ = m.lock(unix.F_OFD_SETLK, unix.F_UNLCK)
		_ = m.folder.Close()
	}
	p.marks = nil
}

// CheckPath returns ErrHeld if a Path holds dir.
func CheckPath(dir string) error {
	for m := range marksOf(dir) {
		found, err := m.lock(unix.F_OFD_GETLK, unix.F_WRLCK)
		_ = m.folder.Close()
		if err == nil && found.Type != unix.F_UNLCK && found.Start == m.offset && found.Len == 1 {
			return ErrHeld
		}
	}
	return nil
}

// marksOf opens dir and the folders above it. The caller closes them.
func marksOf(dir string) iter.Seq[mark] {
	return func(yield func(mark) bool) {
		path, err := filepath.Abs(dir)
		if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err != nil {
			return
		}
		for rest := "."; ; path = filepath.Dir(path) {
			if folder, err := os.Open(path); err == nil && !yield(mark{folder, offsetOf(rest)}) {
				return
			}
			if path == "/" || isMountPoint(path) {
				return
			}
			rest = filepath.Join(filepath.Base(path), rest)
		}
	}
}

func offsetOf(path string) int64 {
	hash := fnv.New64a()
	_, _ = io.WriteString(hash, path) // it never fails
	return int64(hash.Sum64() >> 2)
}

// isMountPoint ends the walk: a mount point cannot be deleted, and in another namespace the same path
// may be another folder.
func isMountPoint(path string) bool {
	var status unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, 0, &status)
	return err == nil && status.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
