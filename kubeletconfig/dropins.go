package kubeletconfig

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/berth/berth"
)

// LoadWithDropIns reads a file, and over it the .conf files in and below a folder, as the kubelet's --config and
// --config-dir do. Either name may be empty. It also returns the other files there, which a kubelet ignores too.
func LoadWithDropIns(path, dir string) (config berth.Config, ignored []string, err error) {
	if dir == "" && path != "" {
		config, err = Load(path)
		return config, nil, err
	}
	body := json.RawMessage("{}")
	if path != "" {
		if body, err = read(path); err != nil {
			return berth.Config{}, nil, err
		}
	}
	if dir != "" {
		if body, ignored, err = applyDropIns(body, dir); err != nil {
			return berth.Config{}, nil, err
		}
	}
	if config, err = convert(body); err != nil {
		return berth.Config{}, nil, fmt.Errorf("with the drop-ins in %s: %w", dir, err)
	}
	return config, ignored, nil
}

func applyDropIns(body json.RawMessage, dir string) (merged json.RawMessage, ignored []string, err error) {
	// The trailing separator makes the walk follow a folder that is a link.
	root := filepath.Clean(dir) + string(filepath.Separator)
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if filepath.Ext(path) != ".conf" {
			if !strings.HasPrefix(entry.Name(), ".") {
				ignored = append(ignored, path)
			}
			return nil
		}
		patch, err := read(path)
		if err != nil {
			return err
		}
		if body, err = jsonpatch.MergePatch(body, patch); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return nil
	})
	return body, ignored, err
}
