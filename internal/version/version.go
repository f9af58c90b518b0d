// Package version says which release of Berth a program is.
package version

import "runtime/debug"

// stamped is set by the linker, in the programs of the images.
var stamped string

// String returns the images' version, or else the module's, which go build and go install take from git.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
