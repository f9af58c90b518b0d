// Package capture reads a machine from a copy of its sysfs, and reads and writes the files of berth capture.
package capture

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"github.com/berth/berth/topology"
)

// Discover reads the machine from a folder, a .tar.gz or a .tar.bz2 that holds sys, directly or in one folder.
func Discover(source string) (*topology.Machine, error) {
	info, err := os.Stat(source)
	if err != nil {
		return nil, err
	}
	root := os.DirFS(source)
	if !info.IsDir() {
		root, err = readArchive(source)
	}
	if err == nil {
		root, err = findRoot(root)
	}
	var machine *topology.Machine
	if err == nil {
		machine, err = topology.Discover(root)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return machine, nil
}

func findRoot(root fs.FS) (fs.FS, error) {
	if _, err := fs.Stat(root, "sys"); !errors.Is(err, fs.ErrNotExist) {
		return root, nil
	}
	if nested, _ := fs.Glob(root, "*/sys/devices"); len(nested) == 1 {
		return fs.Sub(root, path.Dir(path.Dir(nested[0])))
	}
	return nil, errors.New("there is no folder sys in it")
}
