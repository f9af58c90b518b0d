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
)

const kind = "KubeletConfiguration"

// Load reads a file as Parse does. An error names the file.
func Load(path string) (berth.Config, error) {
	body, err := read(path)
	if err != nil {
		return berth.Config{}, err
	}
	config, err := convert(body)
	if err != nil {
		return berth.Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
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

func read(path string) (json.RawMessage, error) { return document.Load(path, find) }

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
