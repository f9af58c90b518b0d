//go:build !linux

package checkpoint

import (
	"io/fs"
	"os"
)

// isSameFile reports whether path names the known file, at its known size.
func isSameFile(path string, known fs.FileInfo) bool {
	found, err := os.Stat(path)
	return err == nil && os.SameFile(found, known) && found.Size() == known.Size()
}

func keepAccessTime(*os.File) {}
