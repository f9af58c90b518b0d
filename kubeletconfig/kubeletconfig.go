// Package kubeletconfig turns an operator's KubeletConfiguration into a berth.Config. It ignores the
// fields that are not Berth's. The caller adds Machine and StateDir.
package kubeletconfig

import (
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/kubeletfile"
)

// Load reads a file as Parse does. An error names the file.
func Load(path string) (berth.Config, error) { return document.Load(path, Parse) }

// LoadWithDropIns reads a file, and over it the .conf files in and below a folder, as the kubelet's --config and
// --config-dir do. Either name may be empty. It also returns the other files there, which a kubelet ignores too.
func LoadWithDropIns(path, dir string) (config berth.Config, ignored []string, err error) {
	found, err := kubeletfile.Load(path, dir)
	if err != nil {
		return berth.Config{}, nil, err
	}
	if config, err = convert(found.JSON); err != nil {
		return berth.Config{}, nil, fmt.Errorf("%s: %w", kubeletfile.Source(path, dir), err)
	}
	return config, found.Ignored, nil
}

// Parse reads YAML or JSON: a configuration file, in which apiVersion and kind may be left out; a kubeadm
// file that has one among its documents; a kubelet's /configz reply; or a ConfigMap, an OpenShift KubeletConfig
// or a Talos machine configuration that has one inside. It refuses a file that also sets a policy or a reservation by
// a kubelet's flag. An error names the field, and the values that it allows.
func Parse(text []byte) (berth.Config, error) {
	found, err := kubeletfile.Parse(text)
	if err != nil {
		return berth.Config{}, err
	}
	return convert(found.JSON)
}

func convert(body json.RawMessage) (berth.Config, error) {
	if err := document.CheckCase[fields](body); err != nil {
		return berth.Config{}, err
	}
	f, err := document.Decode[fields](body)
	if err != nil {
		return berth.Config{}, err
	}
	return f.config()
}

// From converts a configuration that is already decoded.
func From(kubelet *v1beta1.KubeletConfiguration) (berth.Config, error) {
	if kubelet == nil {
		return berth.Config{}, errors.New("no " + kubeletfile.Kind)
	}
	text, err := json.Marshal(kubelet)
	if err != nil {
		return berth.Config{}, err
	}
	return Parse(text)
}
