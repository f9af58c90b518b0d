// Command berth-agent gives pods exclusive CPUs and NUMA memory beside a stock kubelet, as an NRI plugin
// of containerd or CRI-O. With --observe it changes nothing, and shows what that kubelet does.
// With --publish it tells schedulers of the node, also beside berth-kubelet. docs/agent.md has its set-up and limits.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/klog/v2"

	"github.com/berth/berth/agent/internal/kubelet"
)

type options struct {
	observe, publish, followHints           bool
	config, configDir, berthConfig          string
	stateDir                                string
	historyMiB                              uint
	node, kubeconfig                        string
	kubeletURL, kubeletCertificate, copyTo  string
	nriSocket, runtimeSocket, kubeletSocket string
	socket, berthSocket, address            string
}

func main() {
	var o options
	flag.BoolVar(&o.observe, "observe", false, "change nothing, and show how the kubelet has placed its pods")
	flag.BoolVar(&o.publish, "publish", false, "write the node's NodeResourceTopology; alone, that of berth-kubelet")
	flag.BoolVar(&o.followHints, "follow-hints", false,
		"give each pod the place that berth-scheduler has planned; first apply the admission policy hint-policy.yaml")
	flag.StringVar(&o.config, "config", "",
		"a KubeletConfiguration with the policies to apply, or to observe (default: by the kubelet's /configz)")
	flag.StringVar(&o.configDir, "config-dir", "", "a folder of .conf files to lay over it, as the kubelet does")
	flag.StringVar(&o.kubeletURL, "kubelet-url", "",
		"where to read /configz (default: the Node's internal addresses and the loopback, at the kubelet's port)")
	flag.StringVar(&o.kubeletCertificate, "kubelet-certificate", "/var/lib/kubelet/pki/kubelet.crt",
		"the kubelet's serving certificate or its CA, unless the cluster's CA has signed it")
	flag.StringVar(&o.copyTo, "copy-certificate-to", "", "only copy --kubelet-certificate to this file, without any key")
	flag.UintVar(&o.historyMiB, "history-mib", 16, "the size of the history in the state folder; 0 turns it off")
	flag.StringVar(&o.berthConfig, "berth-config", "", "a BerthConfiguration, with classes; read again when it changes")
	flag.StringVar(&o.node, "node-name", os.Getenv("NODE_NAME"), "this node's name in the cluster (default $NODE_NAME)")
	flag.StringVar(&o.kubeconfig, "kubeconfig", "", "how to reach the API server (default: the pod's service account)")
	flag.StringVar(&o.stateDir, "state-dir", "/var/lib/berth", "the state folder")
	flag.StringVar(&o.nriSocket, "nri-socket", api.DefaultSocketPath, "the container runtime's NRI socket")
	flag.StringVar(
		&o.runtimeSocket,
		"runtime-socket",
		"",
		"the container runtime's CRI socket; needed with CRI-O, and containerd before 2.4",
	)
	flag.StringVar(
		&o.kubeletSocket,
		"kubelet-socket",
		"/var/lib/kubelet/pod-resources/kubelet.sock",
		"the kubelet's podresources socket",
	)
	flag.StringVar(
		&o.berthSocket,
		"berth-socket",
		"/var/lib/kubelet/pod-resources/berth.sock",
		"berth-kubelet's own socket, for --publish alone",
	)
	flag.StringVar(&o.socket, "socket", "/run/berth/berth.sock", "where to serve podresources")
	flag.StringVar(&o.address, "address", "127.0.0.1:9476", "where to serve /metrics and /healthz")
	klog.InitFlags(nil)
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := o.validate(flag.Args())
	switch {
	case err != nil:
	case o.copyTo != "":
		err = kubelet.CopyCertificate(o.kubeletCertificate, o.copyTo)
	case o.observe:
		err = observe(ctx, o)
	case o.onlyPublishes():
		err = publishAlone(ctx, o)
	default:
		err = enforce(ctx, o)
	}
	stop()
	if klog.Flush(); err != nil {
		fmt.Fprintln(os.Stderr, "berth-agent:", err)
		os.Exit(1)
	}
}

func (o options) hasPolicies() bool { return o.config != "" || o.configDir != "" }

// onlyPublishes is true for --publish without any flag that only an agent that places pods has a use for.
func (o options) onlyPublishes() bool {
	return o.publish && !o.hasPolicies() && o.berthConfig == "" && o.runtimeSocket == "" && !o.followHints
}

func (o options) validate(args []string) error {
	switch {
	case len(args) > 0:
		return fmt.Errorf("unknown argument %q", args[0])
	case o.berthConfig != "" && o.observe:
		return errors.New("--berth-config is not for --observe, since a kubelet has no classes")
	case o.followHints && o.observe:
		return errors.New("--follow-hints is not for --observe, since a kubelet follows no hints")
	case o.node == "" && o.copyTo == "":
		return errors.New("--node-name or $NODE_NAME is required")
	}
	return nil
}
