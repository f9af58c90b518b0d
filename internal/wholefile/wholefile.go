// Package wholefile writes small files so that a reader, or a start after a power cut, finds the old or the new content.
package wholefile

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"github.com/berth/berth/checkpoint"
)

// Write creates the folder if need be. It leaves alone a file that has the data already.
func Write(path string, data []byte) error {
	if contains(path, data) {
		return nil
	}
	disk, dir := checkpoint.OS{}, filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	temp := filepath.Join(dir, "."+filepath.Base(path)+".new")
	file, err := disk.Create(temp)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, 0)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = disk.Rename(temp, path)
	}
	if err != nil {
		return errors.Join(err, disk.Remove(temp))
	}
	return disk.Sync(dir)
}

// contains looks at the size first, so that it opens no pipe and reads no large file.
func contains(path string, data []byte) bool {
	if info, err := os.Stat(path); err != nil || info.Size() != int64(len(data)) {
		return false
	}
	old, _ := os.ReadFile(path) // a file that cannot be read is replaced
	return bytes.Equal(old, data)
}
