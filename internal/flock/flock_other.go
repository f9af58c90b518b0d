//go:build !unix

package flock

import (
	"errors"
	"fmt"
	"os"
	"runtime"
)

// TryLock fails, so that a node does not open where nothing would keep a second one out.
func TryLock(*os.File) error {
	return fmt.Errorf("locking a file on %s: %w", runtime.GOOS, errors.ErrUnsupported)
}

// Release closes the file.
func Release(file *os.File) error { return file.Close() }
