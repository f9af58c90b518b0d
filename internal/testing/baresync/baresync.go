// Package baresync is the benchmarks' yardstick: the least that a durable write can cost on a disk.
package baresync

import (
	"errors"
	"os"
	"path/filepath"
)

// File is one page that is already on disk.
type File struct {
	file *os.File
	data [512]byte
}

// Create makes the file in the folder.
func Create(dir string) (*File, error) {
	file, err := os.Create(filepath.Join(dir, "bare"))
	if err != nil {
		return nil, err
	}
	if _, err := file.Write(make([]byte, 4096)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &File{file: file}, file.Sync()
}

// Overwrite is one pwrite and one fdatasync.
func (f *File) Overwrite() error {
	f.data[0]++
	if _, err := f.file.WriteAt(f.data[:], 0); err != nil {
		return err
	}
	return fdatasync(f.file)
}

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }
