package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apiserver/pkg/server/flagz"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/version/verflag"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/kubernetes/pkg/kubelet/eviction"
	"k8s.io/kubernetes/pkg/kubelet/kubeletconfig/configfiles"
	"k8s.io/kubernetes/pkg/util/filesystem"
	"sigs.k8s.io/yaml"
)

type settings struct {
	options.KubeletServer
	flagz            flagz.Reader
	stateDir, socket string
	alignClaims      bool
}

// readSettings has the kubelet's precedence: flags, then drop-in files, then the configuration file.
// The flags name the files, so they are read twice.
func readSettings(ctx context.Context, args []string) (*settings, error) {
	defaults, err := options.NewKubeletConfiguration()
	if err != nil {
		return nil, err
	}
	s, err := parseFlags(args, defaults)
	if err != nil {
		return nil, err
	}
	verflag.PrintAndExitIfRequested()
	if s.KubeletConfigFile == "" && s.KubeletDropinConfigDirectory == "" {
		return s, nil
	}
	config, err := loadConfig(ctx, s.KubeletConfigFile, s.KubeletDropinConfigDirectory)
	if err != nil {
		return nil, err
	}
	gates := maps.Clone(config.FeatureGates)
	if s, err = parseFlags(args, config); err != nil {
		return nil, err
	}
	// Unlike other maps, the flag's gates add to the file's.
	if gates != nil {
		maps.Copy(gates, s.FeatureGates)
		s.FeatureGates = gates
	}
	return s, nil
}

func parseFlags(args []string, config *kubeletconfig.KubeletConfiguration) (*settings, error) {
	s := &settings{KubeletServer: options.KubeletServer{KubeletFlags: *options.NewKubeletFlags(), KubeletConfiguration: *config}}
	flags := pflag.NewFlagSet("berth-kubelet", pflag.ContinueOnError)
	flags.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	s.AddFlags(flags)
	options.AddGlobalFlags(flags)
	flags.StringVar(&s.stateDir, "berth-state-dir", "", "Berth's state folder. (default: berth in --root-dir)")
	flags.StringVar(&s.socket, "berth-socket", "", "Where Berth serves podresources, Watch and Fit. (default: pod-resources/berth.sock in --root-dir)")
	flags.BoolVar(&s.alignClaims, "berth-align-claims", false, "Align CPUs and memory with the devices of DRA claims, under the topology manager's policy.")
	s.flagz = flagz.NamedFlagSetsReader{FlagSets: cliflag.NamedFlagSets{FlagSets: map[string]*pflag.FlagSet{"kubelet": flags}}}
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unknown argument %q", flags.Arg(0))
	}
	return s, nil
}

// loadConfig merges the files' text, and has the kubelet's own loader decode that.
func loadConfig(ctx context.Context, file, dropIns string) (*kubeletconfig.KubeletConfiguration, error) {
	var paths []string
	if file != "" {
		paths = append(paths, file)
	}
	if dropIns != "" {
		if err := filepath.WalkDir(dropIns, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && filepath.Ext(path) == ".conf" {
				paths = append(paths, path)
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	merged := []byte(`{"apiVersion":"kubelet.config.k8s.io/v1beta1","kind":"KubeletConfiguration"}`)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err == nil {
			text, err = yaml.YAMLToJSON(text)
		}
		if err == nil {
			merged, err = jsonpatch.MergePatch(merged, text)
		}
		if err != nil {
			return nil, fmt.Errorf("read the configuration %s: %w", path, err)
		}
	}
	// The loader panics on a gate that it does not know.
	var gated struct {
		FeatureGates map[string]bool `json:"featureGates"`
	}
	if err := cmp.Or(json.Unmarshal(merged, &gated), utilfeature.DefaultMutableFeatureGate.DeepCopy().SetFromMap(gated.FeatureGates)); err != nil {
		return nil, fmt.Errorf("read the configuration %q: %w", paths, err)
	}
	// Relative paths in it start at the file's folder.
	anchor, err := filepath.Abs(cmp.Or(file, "config"))
	if err != nil {
		return nil, err
	}
	loader, err := configfiles.NewFsLoader(fixedFile{text: merged}, anchor)
	if err != nil {
		return nil, err
	}
	config, err := loader.Load(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the configuration %q: %w", paths, err)
	}
	if config.EvictionHard == nil || config.MergeDefaultEvictionSettings {
		thresholds := maps.Clone(eviction.DefaultEvictionHard)
		maps.Copy(thresholds, config.EvictionHard)
		config.EvictionHard = thresholds
	}
	return config, nil
}

// fixedFile gives the same text for any name.
type fixedFile struct {
	filesystem.Filesystem
	text []byte
}

func (f fixedFile) ReadFile(string) ([]byte, error) { return f.text, nil }
