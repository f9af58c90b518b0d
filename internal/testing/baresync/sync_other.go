//go:build !linux

package baresync

import "os"

func fdatasync(file *os.File) error { return file.Sync() }
