// Package flock locks open files. The kernel releases a lock when its process dies.
package flock

import "errors"

// ErrHeld is TryLock's error for a file that another has locked.
var ErrHeld = errors.New("in use by another process")
