package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/history"
)

const httpTimeout = 10 * time.Second

func recordHistory(ctx context.Context, group *errgroup.Group, o options, source history.Source) error {
	if o.historyMiB == 0 {
		return nil
	}
	config := history.Config{Dir: filepath.Join(o.stateDir, history.Folder), MaxBytes: int64(o.historyMiB) << 20}
	recorder, err := history.NewRecorder(source, config)
	if err != nil {
		return fmt.Errorf("--history-mib: %w", err)
	}
	group.Go(func() error {
		recorder.Run(ctx)
		return nil
	})
	return nil
}

func serveHTTP(ctx context.Context, address string, healthy func() error, own ...prometheus.Collector) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(own...)
	registry.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		switch err := healthy(); {
		case err == nil:
			fmt.Fprintln(w, "ok")
		case isLocal(r):
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default: // the cause can name a pod
			http.Error(w, "not ready", http.StatusServiceUnavailable)
		}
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

func isLocal(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && peer.Addr().IsLoopback()
}
