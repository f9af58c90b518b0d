// Package publish keeps a node's NodeResourceTopology object up to date, for schedulers to read.
// docs/scheduler.md describes the object.
//
// It reads only immutable views, so no admission ever waits for it, or for the API server.
package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/berth/berth/planner"
)

const (
	defaultInterval = time.Second
	defaultRecheck  = time.Minute
	// maxBackoff is in intervals.
	maxBackoff = 30
	// pollIntervals is the most intervals between two calls to Config.Complete.
	pollIntervals = 3
	callTimeout   = 15 * time.Second
)

// Source is a node. A berth.Node is one.
type Source interface {
	View() *planner.View
	// Changed returns a channel that is closed at the next change.
	Changed() <-chan struct{}
}

// Pods are a node's, as the API server has them.
type Pods interface {
	// List has each under the UID that it runs as.
	List() []*v1.Pod
	// Complete is false until the API server has listed them.
	Complete() bool
	Changed() <-chan struct{}
}

// Config says what to publish. The first four fields are required.
type Config struct {
	// Node is its name in the cluster.
	Node      string
	APIServer *rest.Config
	Source    Source
	Pods      Pods

	// SourceHealthy, if set, returns an error while the source is out of date. Nothing is written then.
	SourceHealthy func() error
	// Complete, if set, adds what the source does not know to each view. Nothing says when that changes, so it is also
	// asked every few intervals.
	Complete func(context.Context, *planner.View) (*planner.View, error)
	// StockKubelet is set if the source only observes one.
	StockKubelet bool
	// Interval is the least time between two writes. The changes within it are merged. The default is 1 s.
	Interval time.Duration
	// Recheck is the time after which the object is read again, in case somebody has changed or deleted it.
	// The default is a minute.
	Recheck time.Duration
}

// Publisher is safe for concurrent use. It is a prometheus.Collector.
type Publisher struct {
	config  Config
	failure atomic.Pointer[error]
	writer  *writer

	// Only Run uses these.
	estimated *planner.View
	lacksView bool
}

// New returns a publisher that does nothing until it is run.
func New(config Config) (*Publisher, error) {
	if config.Node == "" || config.APIServer == nil || config.Source == nil || config.Pods == nil {
		return nil, errors.New("a publisher needs Node, APIServer, Source and Pods")
	}
	if config.Interval < 0 || config.Recheck < 0 {
		return nil, errors.New("a publisher's Interval or Recheck is negative")
	}
	config.Interval = cmp.Or(config.Interval, defaultInterval)
	config.Recheck = cmp.Or(config.Recheck, defaultRecheck)
	w, err := newWriter(config)
	if err != nil {
		return nil, err
	}
	p := &Publisher{config: config, writer: w}
	p.failure.Store(new(errors.New("nothing has been published yet")))
	return p, nil
}

// Healthy returns why the object is out of date, or nil.
func (p *Publisher) Healthy() error { return *p.failure.Load() }

// Run returns when ctx ends, and leaves the object in place. Call it once.
func (p *Publisher) Run(ctx context.Context) {
	interval := p.config.Interval
	first := wait.Backoff{Duration: interval, Factor: 2, Jitter: 0.5, Steps: math.MaxInt, Cap: maxBackoff * interval}
	backoff := first
	for ctx.Err() == nil {
		nodeChanged, podsChanged := p.config.Source.Changed(), p.config.Pods.Changed()
		zones, attributes, err := p.describe(ctx)
		if err != nil {
			p.report(ctx, err)
			sleep(ctx, interval)
			continue
		}
		wrote, err := p.writer.write(ctx, zones, attributes)
		p.report(ctx, err)
		if err != nil {
			sleep(ctx, backoff.Step())
			continue
		}
		backoff = first
		if wrote {
			sleep(ctx, interval)
		} else {
			sleep(ctx, interval/10)
		}
		longest := time.Until(p.writer.recheckAt)
		if p.config.Complete != nil {
			longest = min(longest, pollIntervals*interval)
		}
		select {
		case <-ctx.Done():
		case <-nodeChanged:
		case <-podsChanged:
		case <-time.After(longest):
		}
	}
}

// describe leaves out a view that cannot be published. Other schedulers can still use the rest.
func (p *Publisher) describe(ctx context.Context) (v1alpha2.ZoneList, v1alpha2.AttributeList, error) {
	if !p.config.Pods.Complete() {
		return nil, nil, errors.New("the API server has not listed the node's pods yet")
	}
	pods := p.config.Pods.List()
	view, err := p.view(ctx)
	if err != nil {
		return nil, nil, err
	}
	zones := zonesOf(view.Snapshot())
	attributes := slices.Concat(policyAttributes(view.Config()), fingerprintAttributes(view.Snapshot(), pods))
	encoded, err := viewAttribute(view)
	if err == nil {
		p.lacksView = false
		return zones, append(attributes, encoded), nil
	}
	if !p.lacksView {
		klog.FromContext(ctx).Error(err, "Publishing the node's topology without its view")
	}
	p.lacksView = true
	return zones, attributes, nil
}

func (p *Publisher) view(ctx context.Context) (*planner.View, error) {
	if p.config.SourceHealthy != nil {
		if err := p.config.SourceHealthy(); err != nil {
			return nil, err
		}
	}
	if p.config.Complete != nil {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return p.config.Complete(ctx, p.config.Source.View())
	}
	if !p.config.StockKubelet {
		return p.config.Source.View(), nil
	}
	view, err := p.config.Source.View().OnStockKubelet(p.estimated)
	p.estimated = view
	return view, err
}

// report logs each failure once.
func (p *Publisher) report(ctx context.Context, err error) {
	switch logger := klog.FromContext(ctx); {
	case ctx.Err() != nil || fmt.Sprint(err) == fmt.Sprint(p.Healthy()):
	case err != nil:
		logger.Error(err, "Cannot publish the node's topology; trying again")
	default:
		logger.Info("Publishing the node's topology")
	}
	p.failure.Store(&err)
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
