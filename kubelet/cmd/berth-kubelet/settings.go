package main

import (
	"context"
	"fmt"
	"maps"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/server/flagz"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/version/verflag"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
)

type settings struct {
	options.KubeletServer
	flags            *pflag.FlagSet
	stateDir, socket string
	berthConfig      string
	historyMiB       uint32
	alignClaims      bool
	followHints      bool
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
	// Some of the files' defaults depend on the flag's gates.
	if err := utilfeature.DefaultMutableFeatureGate.SetFromMap(s.FeatureGates); err != nil {
		return nil, fmt.Errorf("--feature-gates: %w", err)
	}
	config, err := loadConfig(ctx, &s.KubeletConfiguration, s.KubeletConfigFile, s.KubeletDropinConfigDirectory)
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
	s := &settings{
		KubeletServer: options.KubeletServer{KubeletFlags: *options.NewKubeletFlags(), KubeletConfiguration: *config},
	}
	flags := pflag.NewFlagSet("berth-kubelet", pflag.ContinueOnError)
	flags.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	s.AddFlags(flags)
	options.AddGlobalFlags(flags)
	flags.StringVar(&s.stateDir, "berth-state-dir", "", "Berth's state folder. (default: berth in --root-dir)")
	flags.StringVar(
		&s.socket,
		"berth-socket",
		"",
		"Where Berth serves podresources, Watch and Fit. (default: pod-resources/berth.sock in --root-dir)",
	)
	flags.StringVar(
		&s.berthConfig, "berth-config", "", "A BerthConfiguration, with classes. It is read again when it changes.",
	)
	flags.Uint32Var(
		&s.historyMiB, "berth-history-mib", 16, "The size of the history in the state folder; 0 turns it off.",
	)
	flags.BoolVar(
		&s.alignClaims,
		"berth-align-claims",
		false,
		"Under a strict topology policy, refuse a pod whose CPUs and memory cannot be near the devices of its DRA claims.",
	)
	flags.BoolVar(
		&s.followHints,
		"berth-follow-hints",
		false,
		"Give each pod the place that berth-scheduler has planned. The cluster must have the admission policy berth-hints.",
	)
	s.flags = flags
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unknown argument %q", flags.Arg(0))
	}
	return s, nil
}

func (s *settings) flagz() flagz.Reader {
	sets := map[string]*pflag.FlagSet{"kubelet": s.flags}
	return flagz.NamedFlagSetsReader{FlagSets: cliflag.NamedFlagSets{FlagSets: sets}}
}

// log has the kubelet's message, which operators search for.
func (s *settings) log(ctx context.Context) {
	logger := klog.FromContext(ctx)
	text, err := describeConfig(&s.KubeletConfiguration)
	if err != nil {
		logger.Error(err, "Cannot describe the effective KubeletConfiguration")
	} else {
		logger.V(configVerbosity).Info("Effective KubeletConfiguration", "config", text)
	}
	cliflag.PrintFlags(s.flags)
}
