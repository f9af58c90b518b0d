package checkpoint

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// isSameFile reports whether path names the known file, at its known size. It asks for no times: since Linux 6.13,
// the next write after that gets a new time, and so the next sync may have to write the inode too.
func isSameFile(path string, known fs.FileInfo) bool {
	var found unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_SIZE, &found); err != nil {
		return false
	}
	stat, ok := known.Sys().(*syscall.Stat_t)
	if !ok {
		return false
	}
	sameDevice := unix.Mkdev(found.Dev_major, found.Dev_minor) == uint64(stat.Dev) //nolint:unconvert // 32 bits on MIPS
	return sameDevice && found.Ino == stat.Ino && int64(found.Size) == known.Size()
}

// keepAccessTime stops reads from changing the inode. Where the kernel refuses, they only cost more.
func keepAccessTime(file *os.File) {
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_NOATIME)
}

// Sync leaves out the modification time, which would cost a journal commit.
func (f osFile) Sync() error {
	for {
		err := unix.Fdatasync(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "fdatasync", Path: f.Name(), Err: err}
		}
	}
}
