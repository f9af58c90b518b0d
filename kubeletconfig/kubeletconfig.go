// Package kubeletconfig turns an operator's KubeletConfiguration into a berth.Config. It ignores the
// fields that are not Berth's. The caller adds Machine and StateDir.
package kubeletconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/document"
)

const kind = "KubeletConfiguration"

// Load reads a file as Parse does. An error names the file.
func Load(path string) (berth.Config, error) { return document.Load(path, Parse) }

// LoadWithDropIns reads a file, and over it the .conf files in and below a folder, as the kubelet's --config and
// --config-dir do. Either name may be empty. It also returns the other files there, which a kubelet ignores too.
func LoadWithDropIns(path, dir string) (config berth.Config, ignored []string, err error) {
	if dir == "" && path != "" {
		config, err = Load(path)
		return config, nil, err
	}
	body := json.RawMessage("{}")
	if path != "" {
		if body, err = document.Load(path, find); err != nil {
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
		patch, err := document.Load(path, find)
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

// Parse reads YAML or JSON: a configuration file, in which apiVersion and kind may be left out; a kubeadm
// file that has one among its documents; a kubelet's /configz reply; or a ConfigMap, an OpenShift KubeletConfig
// or a Talos machine configuration that has one inside. An error names the field, and the values that it allows.
func Parse(text []byte) (berth.Config, error) {
	body, err := find(text)
	if err != nil {
		return berth.Config{}, err
	}
	return convert(body)
}

func convert(body json.RawMessage) (berth.Config, error) {
	f, err := document.Decode[fields](body)
	if err != nil {
		return berth.Config{}, err
	}
	return f.config()
}

// From converts a configuration that is already decoded.
func From(kubelet *v1beta1.KubeletConfiguration) (berth.Config, error) {
	if kubelet == nil {
		return berth.Config{}, errors.New("no " + kind)
	}
	text, err := json.Marshal(kubelet)
	if err != nil {
		return berth.Config{}, err
	}
	return Parse(text)
}
