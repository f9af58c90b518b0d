package checkpoint

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// FS is all the disk access that a Log makes, so that tests can fail or cut it at any operation.
type FS interface {
	// Lock creates the folder durably if need be, and holds it until the result is closed.
	// It fails with ErrLocked if another holds it.
	Lock(dir string) (io.Closer, error)
	ReadFile(name string) ([]byte, error)
	// Create returns an empty file, in place of any of that name.
	Create(name string) (File, error)
	Rename(from, to string) error
	Remove(name string) error
	// Sync puts a file's contents, or a folder's entries, on disk.
	Sync(name string) error
}

// File is a file open for writing.
type File interface {
	io.WriterAt
	io.Closer
	// Sync puts the contents on disk.
	Sync() error
}

// OS is the real file system. What it creates is closed to other users, since device plugins'
// replies can hold secrets.
type OS struct{}

// Lock uses locks that the kernel releases when the process dies. On Linux they hold even if the
// folder is deleted, and a Log then writes its files again.
func (OS) Lock(dir string) (io.Closer, error) {
	f := &folder{dir: filepath.Clean(dir)}
	if err := f.renew(); err != nil {
		return nil, err
	}
	return f, nil
}

// ReadFile implements FS.
func (OS) ReadFile(name string) ([]byte, error) { return os.ReadFile(name) }

// Create implements FS.
func (OS) Create(name string) (File, error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	return osFile{file}, nil
}

// Rename implements FS.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// Remove implements FS.
func (OS) Remove(name string) error { return os.Remove(name) }

// Sync implements FS.
func (OS) Sync(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

type osFile struct{ *os.File }
