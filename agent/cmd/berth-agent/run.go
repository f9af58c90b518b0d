package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/agent/internal/plugin"
	"github.com/berth/berth/agent/internal/specs"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/internal/unixsock"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/metrics"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

const (
	kubeletCheckInterval = 10 * time.Second
	kubeletRetry         = time.Second
	httpTimeout          = 10 * time.Second
)

// run returns nil once ctx has ended and the state is synced. Containers stay where they are.
func run(ctx context.Context, o options) (err error) {
	config, err := kubeletconfig.Load(o.config)
	if err != nil {
		return err
	}
	if err := berthconfig.Follow(&config, o.berthConfig); err != nil {
		return err
	}
	config.StateDir = o.stateDir
	sysfs := os.DirFS("/")
	if config.Machine, err = topology.Discover(sysfs); err != nil {
		return err
	}
	pods, err := newInformer(o)
	if err != nil {
		return err
	}
	connection, err := podresources.Dial(o.kubeletSocket)
	if err != nil {
		return err
	}
	defer connection.Close()
	stock := kubelet.Client{API: connection}
	if err := awaitKubelet(ctx, stock); err != nil || ctx.Err() != nil {
		return err
	}

	setup := plugin.Config{Node: config, Socket: o.nriSocket, Specs: pods, Kubelet: stock, Sysfs: sysfs}
	if o.runtimeSocket != "" {
		cri, err := unixsock.Dial(strings.TrimPrefix(o.runtimeSocket, "unix://"))
		if err != nil {
			return fmt.Errorf("--runtime-socket: %w", err)
		}
		defer cri.Close()
		setup.CRI = runtimeapi.NewRuntimeServiceClient(cri)
	}
	p, err := plugin.Open(ctx, setup)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Node().Close()) }()
	collector := metrics.NewCollector(p.Node())
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.Run(ctx) })
	group.Go(func() error { return pods.Run(ctx, p.Changed) })
	group.Go(func() error { return watchMounts(ctx, o.stateDir, filepath.Dir(o.socket)) })
	group.Go(func() error { return watchKubelet(ctx, stock) })
	group.Go(func() error { return podresources.Serve(ctx, o.socket, p.Node(), collector.CountCalls()) })
	group.Go(func() error { return serveHTTP(ctx, o.address, collector, p.Healthy) })
	return group.Wait()
}

func newInformer(o options) (*specs.Informer, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{ExplicitPath: o.kubeconfig}, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("find the API server: %w", err)
	}
	client, err := corev1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return specs.New(client, o.node), nil
}

func checkKubelet(ctx context.Context, stock kubelet.Client) error {
	ctx, cancel := context.WithTimeout(ctx, kubeletCheckInterval)
	defer cancel()
	return stock.CheckPoliciesOff(ctx)
}

// awaitKubelet returns once it is known whether the kubelet's policies are off, or ctx has ended.
func awaitKubelet(ctx context.Context, stock kubelet.Client) error {
	for {
		err := checkKubelet(ctx, stock)
		if err == nil || errors.Is(err, kubelet.ErrPins) {
			return err
		}
		klog.FromContext(ctx).Info("Waiting for the kubelet's podresources socket", "cause", err)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(kubeletRetry):
		}
	}
}

// watchKubelet ends the agent if the kubelet comes back with a static policy.
func watchKubelet(ctx context.Context, stock kubelet.Client) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(kubeletCheckInterval):
		}
		if err := checkKubelet(ctx, stock); errors.Is(err, kubelet.ErrPins) {
			return err
		}
	}
}

func serveHTTP(ctx context.Context, address string, collector *metrics.Collector, healthy func() error) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := healthy(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err == nil {
		server := &http.Server{Handler: mux, ReadHeaderTimeout: httpTimeout, WriteTimeout: httpTimeout}
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		err = server.Serve(listener)
	}
	if ctx.Err() != nil {
		return nil // it was told to stop
	}
	return err
}
