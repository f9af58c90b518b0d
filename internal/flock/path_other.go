//go:build !linux

package flock

// Path marks nothing here, since that takes Linux's open file description locks.
type Path struct{}

// Hold does nothing.
func (*Path) Hold(string) {}

// Release does nothing.
func (*Path) Release() {}

// CheckPath finds no mark.
func CheckPath(string) error { return nil }
