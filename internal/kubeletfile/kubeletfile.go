// Package kubeletfile finds the KubeletConfiguration in an operator's files. It does not judge the fields' values.
package kubeletfile

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/berth/berth/internal/document"
)

// Kind is that of the object.
const Kind = "KubeletConfiguration"

// A Config is a KubeletConfiguration.
type Config struct {
	JSON json.RawMessage
	// TotalsFlag is a flag beside the configuration that changes the node's allocatable resources, or is empty.
	TotalsFlag string
	// Ignored are the files among the drop-ins that a kubelet ignores too.
	Ignored []string
}

// Parse returns the one configuration among a file's documents. It refuses a file that also sets a policy by a flag.
func Parse(text []byte) (Config, error) {
	documents, err := document.Split(text)
	if err != nil {
		return Config{}, err
	}
	body, err := pick(documents, 0)
	rest := around(body, documents)
	if flag := firstMatch(policyFlags, rest); flag != "" {
		return Config{}, fmt.Errorf("flags such as %q are not read", flag)
	}
	return Config{JSON: body, TotalsFlag: firstMatch(totalsFlags, rest)}, err
}

// Load reads a file, and over it the .conf files in and below a folder, as the kubelet's --config and --config-dir do.
// Either name may be empty. An error names the file.
func Load(path, dir string) (config Config, err error) {
	config.JSON = json.RawMessage("{}")
	if path != "" {
		if config, err = document.Load(path, Parse); err != nil {
			return Config{}, err
		}
	}
	if dir == "" {
		return config, nil
	}
	// The trailing separator makes the walk follow a folder that is a link.
	root := filepath.Clean(dir) + string(filepath.Separator)
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return config.addDropIn(path)
	})
	return config, err
}

func (c *Config) addDropIn(path string) error {
	if filepath.Ext(path) != ".conf" {
		if !strings.HasPrefix(filepath.Base(path), ".") {
			c.Ignored = append(c.Ignored, path)
		}
		return nil
	}
	patch, err := document.Load(path, Parse)
	if err != nil {
		return err
	}
	if c.JSON, err = jsonpatch.MergePatch(c.JSON, patch.JSON); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Source names the files of a Load, for an error in their values.
func Source(path, dir string) string {
	if dir == "" {
		return path
	}
	return strings.TrimSpace(path + " with the drop-ins in " + dir)
}
