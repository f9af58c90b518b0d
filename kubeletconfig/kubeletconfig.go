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
	text, err := document.ReadFile(path)
	if err != nil {
		return berth.Config{}, err
	}
	config, err := Parse(text)
	if err != nil {
		return berth.Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

// Parse reads YAML or JSON: a configuration file, in which apiVersion and kind may be left out; a
// kubeadm file that has one among its documents; or a kubelet's /configz reply.
// An error names the field, and the values that it allows.
func Parse(text []byte) (berth.Config, error) {
	documents, err := document.Split(text)
	if err != nil {
		return berth.Config{}, err
	}
	body, err := pick(documents)
	if err != nil {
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
		return berth.Config{}, errors.New("no " + kind)
	}
	text, err := json.Marshal(kubelet)
	if err != nil {
		return berth.Config{}, err
	}
	return Parse(text)
}

type envelope struct {
	APIVersion string          `json:"apiVersion"`
	Kind       string          `json:"kind"`
	Configz    json.RawMessage `json:"kubeletconfig"`
}

func pick(documents []json.RawMessage) (body json.RawMessage, err error) {
	var others []string
	for _, candidate := range documents {
		e, err := document.Decode[envelope](candidate)
		switch version := v1beta1.SchemeGroupVersion.String(); {
		case err != nil:
			return nil, fmt.Errorf("not a %s: %w", kind, err)
		case e.Kind != "" && e.Kind != kind:
			others = append(others, e.Kind)
		case e.APIVersion != "" && e.APIVersion != version:
			return nil, fmt.Errorf("apiVersion: %q is not %q", e.APIVersion, version)
		case body != nil:
			return nil, errors.New("there is more than one " + kind)
		case e.Configz != nil:
			body = e.Configz
		default:
			body = candidate
		}
	}
	if body == nil && others != nil {
		return nil, fmt.Errorf("kind: %q is not %q", others[0], kind)
	}
	if body == nil {
		return nil, errors.New("empty, and so no " + kind)
	}
	return body, nil
}
