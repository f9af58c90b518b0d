// Command berth-agent gives pods exclusive CPUs and NUMA memory beside a stock kubelet, as an NRI plugin
// of containerd or CRI-O. docs/agent.md has its set-up and limits.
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
)

type options struct {
	config, berthConfig, stateDir, node, kubeconfig          string
	nriSocket, runtimeSocket, kubeletSocket, socket, address string
}

func main() {
	var o options
	flag.StringVar(&o.config, "config", "", "a KubeletConfiguration with the policies that Berth is to apply (required)")
	flag.StringVar(&o.berthConfig, "berth-config", "", "a BerthConfiguration, with classes; read again when it changes")
	flag.StringVar(&o.node, "node-name", os.Getenv("NODE_NAME"), "this node's name in the cluster (default $NODE_NAME)")
	flag.StringVar(&o.kubeconfig, "kubeconfig", "", "how to reach the API server (default: the pod's service account)")
	flag.StringVar(&o.stateDir, "state-dir", "/var/lib/berth", "the state folder")
	flag.StringVar(&o.nriSocket, "nri-socket", api.DefaultSocketPath, "the container runtime's NRI socket")
	flag.StringVar(&o.runtimeSocket, "runtime-socket", "", "the container runtime's CRI socket; needed with CRI-O, and containerd before 2.4")
	flag.StringVar(&o.kubeletSocket, "kubelet-socket", "/var/lib/kubelet/pod-resources/kubelet.sock", "the kubelet's podresources socket")
	flag.StringVar(&o.socket, "socket", "/run/berth/berth.sock", "where to serve podresources")
	flag.StringVar(&o.address, "address", "127.0.0.1:9476", "where to serve /metrics and /healthz")
	klog.InitFlags(nil)
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := o.validate(flag.Args())
	if err == nil {
		err = run(ctx, o)
	}
	stop()
	if klog.Flush(); err != nil {
		fmt.Fprintln(os.Stderr, "berth-agent:", err)
		os.Exit(1)
	}
}

func (o options) validate(args []string) error {
	switch {
	case len(args) > 0:
		return fmt.Errorf("unknown argument %q", args[0])
	case o.config == "":
		return errors.New("--config is required")
	case o.node == "":
		return errors.New("--node-name or $NODE_NAME is required")
	}
	return nil
}
