// Package observer keeps a view of a node as a stock kubelet has placed it. It only reads: the kubelet's
// podresources socket, its configuration, and the pods' manifests.
package observer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/internal/broadcast"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

const (
	// A round has two calls. The kubelet allows 100 a second, and 10 at once, among all its clients.
	defaultInterval = time.Second
	callTimeout     = 10 * time.Second
)

// Specs has the manifests of the node's pods, under the UIDs that they run as.
type Specs interface {
	List() []*v1.Pod
	// Complete is false until the API server has listed them.
	Complete() bool
}

// Config says what to observe.
type Config struct {
	Kubelet api.PodResourcesListerClient
	// Policies returns the kubelet's. It is asked again from time to time, and when the kubelet has been away.
	// After a kubelet.ErrNoConfigz, the observer makes do with what the podresources socket shows.
	Policies func(context.Context) (berth.Config, error)
	Specs    Specs
	Claims   *kubelet.ClaimLocator
	// Machine is a topology.Watcher's.
	Machine func(context.Context) (*topology.Machine, error)
	// Interval is the time between two rounds.
	Interval time.Duration
}

// Observer is a source for packages podresources, metrics and history. It is safe for concurrent use.
type Observer struct {
	config  Config
	latest  atomic.Pointer[round]
	failure atomic.Pointer[error]
	changed broadcast.Signal

	mu        sync.Mutex
	observers []func(ledger.Event)

	// Only the goroutine that makes the rounds uses these.
	node     emptyNode
	refusals refusals
}

// A round is what one look at the kubelet has found. It is immutable.
type round struct {
	// view is empty with the pods and the devices.
	empty, view *planner.View
	// pods are as they were before they became part of the view.
	pods       []placed
	containers []container
	// findings include the conflicts, which are with the ledger's rules.
	findings, conflicts []finding
	// needless and justified count the kubelet's refusals so far.
	needless, justified int
	// unread is why the kubelet's topology policy and options are unknown, or nil.
	unread error
}

// Open returns once there is a first view, or ctx has ended.
func Open(ctx context.Context, config Config) (*Observer, error) {
	if config.Interval == 0 {
		config.Interval = defaultInterval
	}
	o := &Observer{config: config}
	for o.tryRound(ctx); o.latest.Load() == nil; o.tryRound(ctx) {
		if !sleep(ctx, config.Interval) {
			return nil, errors.Join(ctx.Err(), o.Healthy())
		}
	}
	return o, nil
}

// Run follows the kubelet until ctx ends. While that is away, the last view stays.
func (o *Observer) Run(ctx context.Context) {
	for sleep(ctx, o.config.Interval) {
		o.tryRound(ctx)
	}
}

func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

func (o *Observer) tryRound(ctx context.Context) {
	err := o.makeRound(ctx)
	if err != nil {
		o.node.doubt()
	}
	switch logger := klog.FromContext(ctx); {
	case ctx.Err() != nil || fmt.Sprint(err) == fmt.Sprint(o.Healthy()):
	case err != nil:
		logger.Error(err, "Cannot observe the kubelet; trying again")
	default:
		logger.Info("Observing the kubelet")
	}
	o.failure.Store(&err)
}

func (o *Observer) makeRound(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if !o.config.Specs.Complete() {
		return errors.New("the API server has not listed the node's pods yet")
	}
	list, err := o.config.Kubelet.List(ctx, &api.ListPodResourcesRequest{})
	if err != nil {
		return fmt.Errorf("list the kubelet's pods: %w", err)
	}
	allocatable, err := o.config.Kubelet.GetAllocatableResources(ctx, &api.AllocatableResourcesRequest{})
	if err != nil {
		return fmt.Errorf("ask the kubelet what is allocatable: %w", err)
	}
	empty, err := o.node.view(ctx, o.config, allocatable)
	if err != nil {
		return err
	}
	manifests := o.config.Specs.List()
	// A kubelet's socket shows its policies only some seconds after its start, but before it lists any pod.
	if o.node.unread != nil && len(list.GetPodResources()) == 0 && slices.ContainsFunc(manifests, podspec.IsRunning) {
		return errors.New("the kubelet is still starting")
	}

	last := o.latest.Load()
	next := &round{containers: runningContainers(manifests), unread: o.node.unread}
	claimed := o.config.Claims.Locate(ctx, list.GetPodResources()...)
	next.pods = placedPods(empty, list.GetPodResources(), claimed, manifests, last)
	if err := next.assemble(empty, allocatable, last); err != nil {
		return err
	}
	events := o.refusals.judge(ctx, next, manifests)
	next.findings = slices.Concat(next.conflicts, misplacements(next.view), o.refusals.findings)
	next.needless = o.refusals.needless
	next.justified = o.refusals.justified
	o.publish(ctx, last, next, events)
	return nil
}

func (o *Observer) publish(ctx context.Context, last, next *round, refusals []ledger.Event) {
	logFindings(klog.FromContext(ctx), last, next)
	if last != nil && last.view != next.view {
		change := &ledger.Change{Before: last.view.Snapshot(), After: next.view.Snapshot()}
		change.Pods = changedPods(change.Before, change.After)
		o.emit(ledger.Event{Kind: ledger.PodsChanged, Change: change})
	}
	o.latest.Store(next)
	if last == nil || last.view != next.view {
		o.changed.Raise()
	}
	for _, refusal := range refusals {
		o.emit(refusal)
	}
}

func changedPods(before, after *ledger.Snapshot) (uids []types.UID) {
	for _, pod := range before.Pods() {
		if after.Pod(pod.UID) == nil {
			uids = append(uids, pod.UID)
		}
	}
	for _, pod := range after.Pods() {
		if was := before.Pod(pod.UID); was == nil || !holdTheSame(was, pod) {
			uids = append(uids, pod.UID)
		}
	}
	return uids
}

func holdTheSame(a, b *ledger.Pod) bool {
	return reflect.DeepEqual(a.Containers, b.Containers) && reflect.DeepEqual(a.PodLevel, b.PodLevel)
}

func (o *Observer) emit(event ledger.Event) {
	o.mu.Lock()
	observers := o.observers
	o.mu.Unlock()
	for _, observe := range observers {
		observe(event)
	}
}

// Observe has each later change and refusal passed to observe.
func (o *Observer) Observe(observe func(ledger.Event)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.observers = append(o.observers, observe)
}

// Healthy returns why the last round has failed, or nil.
func (o *Observer) Healthy() error {
	if err := o.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// CanForecast returns why the view does not tell which pods the kubelet will admit, or nil.
func (o *Observer) CanForecast() error { return cmp.Or(o.Healthy(), o.latest.Load().policyError()) }

func (r *round) policyError() error {
	if r.unread == nil {
		return nil
	}
	return fmt.Errorf("the kubelet's topology policy and options are unknown: %w", r.unread)
}

// View returns the node as it was last seen.
func (o *Observer) View() *planner.View { return o.latest.Load().view }

// Snapshot returns that view's.
func (o *Observer) Snapshot() *ledger.Snapshot { return o.View().Snapshot() }

// Changed returns a channel that is closed at the next change.
func (o *Observer) Changed() <-chan struct{} { return o.changed.Next() }

// CanFit returns why the socket cannot say what Berth would do beside the kubelet's pods, or nil.
func (o *Observer) CanFit() error { return o.latest.Load().policyError() }
