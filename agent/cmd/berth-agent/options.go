package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/apimachinery/pkg/types"
)

// The three daemons that this program can be.
const (
	agentDaemon     = "berth-agent"
	observerDaemon  = "berth-observer"
	publisherDaemon = "berth-publisher"
)

type options struct {
	version, observe, publish, followHints  bool
	config, configDir, berthConfig          string
	poolConfig, deliverTo                   string
	stateDir, hostRoot                      string
	historyMiB                              uint
	node, kubeconfig                        string
	pod                                     types.NamespacedName
	kubeletURL, kubeletCertificate, copyTo  string
	nriSocket, runtimeSocket, kubeletSocket string
	socket, berthSocket, address            string
}

func (o *options) addFlags(flags *flag.FlagSet) {
	flags.BoolVar(&o.version, "version", false, "print the version")
	flags.BoolVar(&o.observe, "observe", false, "change nothing, and show how the kubelet has placed its pods")
	flags.BoolVar(&o.publish, "publish", false, "write the node's NodeResourceTopology; alone, that of berth-kubelet")
	flags.BoolVar(&o.followHints, "follow-hints", false,
		"give each pod the place that berth-scheduler has planned; the cluster must have the admission policy berth-hints")

	flags.StringVar(&o.poolConfig, "pool-config", "", "a pool's policies and classes, as the chart writes them; read again when it changes")
	flags.StringVar(&o.deliverTo, "deliver-to", "", "place no pods, and keep a copy of --pool-config in this file for berth-kubelet")
	flags.StringVar(&o.config, "config", "",
		"a KubeletConfiguration with the policies to apply, or to observe (default: by the kubelet's /configz)")
	flags.StringVar(&o.configDir, "config-dir", "", "a folder of .conf files to lay over it, as the kubelet does")
	flags.StringVar(&o.berthConfig, "berth-config", "", "a BerthConfiguration, with classes; read again when it changes")
	flags.StringVar(&o.stateDir, "state-dir", "/var/lib/berth", "the state folder")
	flags.StringVar(&o.hostRoot, "host-root", "/", "the folder with the node's proc/irq, sys/devices/system/cpu and run")
	flags.UintVar(&o.historyMiB, "history-mib", 16, "the size of the history in the state folder; 0 turns it off")

	flags.StringVar(&o.node, "node-name", os.Getenv("NODE_NAME"), "this node's name in the cluster (default $NODE_NAME)")
	flags.Func("pod", "the daemon's own pod in the chart, as `NAMESPACE/NAME`; it then undoes its work when the node leaves its pool", o.setPod)
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "how to reach the API server (default: the pod's service account)")
	flags.StringVar(&o.kubeletURL, "kubelet-url", "",
		"where to read /configz (default: the Node's internal addresses and the loopback, at the kubelet's port)")
	flags.StringVar(&o.kubeletCertificate, "kubelet-certificate", "/var/lib/kubelet/pki/kubelet.crt",
		"the kubelet's serving certificate or its CA, unless the cluster's CA has signed it")
	flags.StringVar(&o.copyTo, "copy-certificate-to", "", "only copy --kubelet-certificate to this file, without any key")

	flags.StringVar(&o.nriSocket, "nri-socket", api.DefaultSocketPath, "the container runtime's NRI socket")
	flags.StringVar(&o.runtimeSocket, "runtime-socket", "",
		"the container runtime's CRI socket; needed with CRI-O, with containerd before 2.4, and with --pod")
	flags.StringVar(&o.kubeletSocket, "kubelet-socket", "/var/lib/kubelet/pod-resources/kubelet.sock",
		"the kubelet's podresources socket")
	flags.StringVar(&o.berthSocket, "berth-socket", "/var/lib/kubelet/pod-resources/berth.sock",
		"berth-kubelet's own socket, for the publisher")
	flags.StringVar(&o.socket, "socket", "/run/berth/berth.sock", "where to serve podresources")
	flags.StringVar(&o.address, "address", "127.0.0.1:9476", "where to serve /metrics and /healthz")
}

func (o *options) setPod(text string) error {
	o.pod.Namespace, o.pod.Name, _ = strings.Cut(text, "/")
	if o.pod.Namespace == "" || o.pod.Name == "" {
		return errors.New("must be NAMESPACE/NAME")
	}
	return nil
}

func (o options) hasPolicies() bool { return o.config != "" || o.configDir != "" }

// daemon takes --publish for the publisher unless a flag comes with it that only the agent has a use for.
func (o options) daemon() string {
	placesPods := o.hasPolicies() || o.berthConfig != "" || o.poolConfig != "" || o.runtimeSocket != "" || o.followHints
	switch {
	case o.observe:
		return observerDaemon
	case o.deliverTo != "" || o.publish && !placesPods:
		return publisherDaemon
	default:
		return agentDaemon
	}
}

func (o options) validate(args []string) error {
	switch {
	case len(args) > 0:
		return fmt.Errorf("unknown argument %q", args[0])
	case o.berthConfig != "" && o.observe:
		return errors.New("--berth-config is not for --observe, since a kubelet has no classes")
	case o.followHints && o.observe:
		return errors.New("--follow-hints is not for --observe, since a kubelet follows no hints")
	case o.poolConfig != "" && o.observe:
		return errors.New("--pool-config is not for --observe, since an observed node is in no pool")
	case o.poolConfig != "" && o.hasPolicies():
		return errors.New("--pool-config has the policies, so leave out --config and --config-dir")
	case o.deliverTo != "" && o.poolConfig == "":
		return errors.New("--deliver-to needs --pool-config")
	case o.node == "" && o.copyTo == "" && !o.version:
		return errors.New("--node-name or $NODE_NAME is required")
	}
	return nil
}
