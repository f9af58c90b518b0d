package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/kubelet/config/v1beta1"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	conversion "k8s.io/kubernetes/pkg/kubelet/apis/config/v1beta1"
	"k8s.io/kubernetes/pkg/kubelet/eviction"
	"k8s.io/kubernetes/pkg/kubelet/kubeletconfig/configfiles"
	"k8s.io/kubernetes/pkg/util/filesystem"
	"sigs.k8s.io/yaml"
)

var configKind = v1beta1.SchemeGroupVersion.WithKind("KubeletConfiguration")

// loadConfig lays the drop-ins over the file with its defaults filled in, or if there is no file, over
// what the flags alone give. Either name may be empty.
func loadConfig(ctx context.Context, config *kubeletconfig.KubeletConfiguration, file, dropIns string) (_ *kubeletconfig.KubeletConfiguration, err error) {
	if file != "" {
		config, err = loadFile(ctx, file)
		if err != nil {
			return nil, fmt.Errorf("read the configuration %s: %w", file, err)
		}
	}
	if dropIns == "" {
		return config, nil
	}
	return applyDropIns(config, dropIns)
}

func loadFile(ctx context.Context, file string) (*kubeletconfig.KubeletConfiguration, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if err := checkGates(text); err != nil {
		return nil, err
	}
	loader, err := loaderOf(file)
	if err != nil {
		return nil, err
	}
	config, err := loader.Load(ctx)
	if err != nil {
		return nil, err
	}
	if config.EvictionHard == nil || config.MergeDefaultEvictionSettings {
		thresholds := maps.Clone(eviction.DefaultEvictionHard)
		maps.Copy(thresholds, config.EvictionHard)
		config.EvictionHard = thresholds
	}
	return config, nil
}

func loaderOf(file string) (configfiles.Loader, error) {
	path, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	return configfiles.NewFsLoader(&filesystem.DefaultFs{}, path)
}

// checkGates comes before the kubelet's code fills in defaults, which panics on a gate that it does not know.
func checkGates(text []byte) error {
	var config struct {
		FeatureGates map[string]bool `json:"featureGates"`
	}
	if err := yaml.Unmarshal(text, &config); err != nil {
		return err
	}
	return utilfeature.DefaultMutableFeatureGate.DeepCopy().SetFromMap(config.FeatureGates)
}

// applyDropIns takes each .conf file in and below the folder for a JSON merge patch, in order of name.
func applyDropIns(config *kubeletconfig.KubeletConfiguration, dir string) (*kubeletconfig.KubeletConfiguration, error) {
	text, err := encodeConfig(config)
	if err != nil {
		return nil, err
	}
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || filepath.Ext(path) != ".conf" {
			return err
		}
		text, err = applyDropIn(text, path)
		if err != nil {
			return fmt.Errorf("read the drop-in %s: %w", path, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	config, err = decodeConfig(text)
	if err != nil {
		return nil, fmt.Errorf("apply the drop-ins in %s: %w", dir, err)
	}
	return config, nil
}

func applyDropIn(config []byte, file string) ([]byte, error) {
	loader, err := loaderOf(file)
	if err != nil {
		return nil, err
	}
	patch, kind, err := loader.LoadIntoJSON()
	if err != nil {
		return nil, err
	}
	if kind == nil || *kind != configKind {
		return nil, fmt.Errorf("it must have the apiVersion %s and the kind %s", configKind.GroupVersion(), configKind.Kind)
	}
	return jsonpatch.MergePatch(config, patch)
}

// encodeConfig returns JSON, in the version of the files.
func encodeConfig(config *kubeletconfig.KubeletConfiguration) ([]byte, error) {
	var versioned v1beta1.KubeletConfiguration
	if err := conversion.Convert_config_KubeletConfiguration_To_v1beta1_KubeletConfiguration(config, &versioned, nil); err != nil {
		return nil, err
	}
	versioned.SetGroupVersionKind(configKind)
	return json.Marshal(versioned)
}

// decodeConfig fills in defaults, since a drop-in can unset a field. It passes over unknown fields.
func decodeConfig(text []byte) (*kubeletconfig.KubeletConfiguration, error) {
	var versioned v1beta1.KubeletConfiguration
	if err := json.Unmarshal(text, &versioned); err != nil {
		return nil, err
	}
	if err := checkGates(text); err != nil {
		return nil, err
	}
	conversion.SetDefaults_KubeletConfiguration(&versioned)
	config := &kubeletconfig.KubeletConfiguration{}
	return config, conversion.Convert_v1beta1_KubeletConfiguration_To_config_KubeletConfiguration(&versioned, config, nil)
}

// describeConfig returns YAML for the log. It hides the headers for the static pods' URL, which can hold credentials.
func describeConfig(config *kubeletconfig.KubeletConfiguration) (string, error) {
	config = config.DeepCopy()
	for name := range config.StaticPodURLHeader {
		config.StaticPodURLHeader[name] = []string{"<masked>"}
	}
	text, err := encodeConfig(config)
	if err != nil {
		return "", err
	}
	text, err = yaml.JSONToYAML(text)
	return string(text), err
}
