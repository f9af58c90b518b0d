package kubeletfile

// Distributions keep a KubeletConfiguration inside objects of their own. Since unknown fields are ignored,
// a wrapper that was not recognized would read as a configuration that pins nothing.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth/internal/document"
)

// maxWrappers allows for a list of ConfigMaps.
const maxWrappers = 3

// A notOne is a document that neither is a configuration nor has one inside.
type notOne struct{ error }

type object = map[string]json.RawMessage

func pick(documents []json.RawMessage, depth int) (body json.RawMessage, err error) {
	var passedOver error
	for _, candidate := range documents {
		found, err := unwrap(candidate, depth)
		switch {
		case errors.As(err, new(notOne)):
			passedOver = cmp.Or(passedOver, err)
		case err != nil:
			return nil, err
		case body != nil:
			return nil, errors.New("there is more than one " + Kind)
		default:
			body = found
		}
	}
	if body == nil {
		return nil, cmp.Or[error](passedOver, notOne{errors.New("empty, and so no " + Kind)})
	}
	return body, nil
}

func unwrap(data json.RawMessage, depth int) (json.RawMessage, error) {
	keys, err := document.Decode[object](data)
	if err != nil {
		return nil, notOne{fmt.Errorf("not a %s: %w", Kind, err)}
	}
	h, err := document.Decode[metav1.TypeMeta](data)
	if err != nil {
		return nil, fmt.Errorf("not a %s: %w", Kind, err)
	}
	switch version := v1beta1.SchemeGroupVersion.String(); {
	case depth > maxWrappers:
		return nil, fmt.Errorf("objects are nested beyond the limit of %d levels", maxWrappers)
	case h.Kind == "ConfigMap":
		return inConfigMap(data, depth)
	case h.Kind == "KubeletConfig":
		return inOpenShift(data)
	case strings.HasSuffix(h.Kind, "List"):
		return inList(keys["items"], depth)
	case h.Kind != "" && h.Kind != Kind:
		return nil, notOne{fmt.Errorf("kind: %.100q is not %q", h.Kind, Kind)}
	case h.APIVersion != "" && h.APIVersion != version:
		return nil, fmt.Errorf("apiVersion: %.100q is not %q", h.APIVersion, version)
	case keys["kubeletconfig"] != nil:
		return keys["kubeletconfig"], nil
	case h.Kind == "" && keys["machine"] != nil:
		return inTalos(data)
	}
	names := slices.Sorted(maps.Keys(keys))
	hasField := slices.ContainsFunc(names, document.HasField[v1beta1.KubeletConfiguration])
	if h == (metav1.TypeMeta{}) && len(names) > 0 && !hasField {
		return nil, notOne{fmt.Errorf("not a %s: it has no kind, and none of the fields, but %.100q", Kind, names[0])}
	}
	return data, nil
}

func inList(items json.RawMessage, depth int) (json.RawMessage, error) {
	documents, err := document.Decode[[]json.RawMessage](items)
	if err != nil {
		return nil, fmt.Errorf("items: %w", err)
	}
	return pick(documents, depth+1)
}

// inConfigMap passes over the entries that are no YAML, such as scripts, unless there is nothing else.
func inConfigMap(data json.RawMessage, depth int) (json.RawMessage, error) {
	configMap, err := document.Decode[struct {
		Data map[string]string `json:"data"`
	}](data)
	if err != nil {
		return nil, fmt.Errorf("the ConfigMap: %w", err)
	}
	var documents []json.RawMessage
	var unreadable error
	for _, key := range slices.Sorted(maps.Keys(configMap.Data)) {
		entry, err := document.Split([]byte(configMap.Data[key]))
		if err != nil {
			unreadable = fmt.Errorf("the ConfigMap's entry %.100q: %w", key, err)
		}
		documents = append(documents, entry...)
	}
	body, err := pick(documents, depth+1)
	switch {
	case errors.As(err, new(notOne)) && unreadable != nil:
		return nil, unreadable
	case errors.As(err, new(notOne)):
		return nil, notOne{errors.New("the ConfigMap has no " + Kind)}
	default:
		return body, err
	}
}

func inOpenShift(data json.RawMessage) (json.RawMessage, error) {
	wrapper, err := document.Decode[struct {
		Spec struct {
			KubeletConfig json.RawMessage `json:"kubeletConfig"`
		} `json:"spec"`
	}](data)
	if err == nil && wrapper.Spec.KubeletConfig == nil {
		err = notOne{errors.New("the KubeletConfig has no spec.kubeletConfig")}
	}
	return wrapper.Spec.KubeletConfig, err
}

func inTalos(data json.RawMessage) (json.RawMessage, error) {
	wrapper, err := document.Decode[struct {
		Machine struct {
			Kubelet struct {
				ExtraConfig json.RawMessage `json:"extraConfig"`
			} `json:"kubelet"`
		} `json:"machine"`
	}](data)
	if err != nil {
		return nil, err
	}
	kubelet := wrapper.Machine.Kubelet
	if kubelet.ExtraConfig == nil {
		return nil, notOne{fmt.Errorf("not a %s, and it has no machine.kubelet.extraConfig", Kind)}
	}
	return kubelet.ExtraConfig, nil
}
