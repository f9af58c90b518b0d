// Command berth-agent gives pods exclusive CPUs and NUMA memory beside a stock kubelet, as an NRI plugin
// of containerd or CRI-O. With --observe it changes nothing, and shows what that kubelet does.
// With --publish it tells schedulers of the node, also beside berth-kubelet. docs/agent.md has its set-up and limits.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/internal/version"
)

func main() {
	var o options
	o.addFlags(flag.CommandLine)
	klog.InitFlags(nil)
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := o.validate(flag.Args())
	switch {
	case err != nil:
	case o.version:
		fmt.Println("berth-agent version", version.String())
	case o.copyTo != "":
		err = kubelet.CopyCertificate(o.kubeletCertificate, o.copyTo)
	default:
		err = runDaemon(ctx, o)
	}
	stop()
	klog.Flush()
	if err != nil {
		fmt.Fprintln(os.Stderr, "berth-agent:", err)
		os.Exit(1)
	}
}

func runDaemon(ctx context.Context, o options) error {
	klog.FromContext(ctx).Info("Starting", "daemon", o.daemon(), "version", version.String())
	api, err := newCluster(o)
	if err != nil {
		return err
	}
	go api.checkKubeletVersion(ctx)
	switch o.daemon() {
	case observerDaemon:
		err = runObserver(ctx, o, api)
	case publisherDaemon:
		err = runPublisher(ctx, o, api)
	default:
		err = runAgent(ctx, o, api)
	}
	if err != nil {
		api.reportExit(context.WithoutCancel(ctx), err)
	}
	return err
}
