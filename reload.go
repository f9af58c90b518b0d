package berth

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/detach"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
)

const (
	reloadInterval = 500 * time.Millisecond
	reloadTimeout  = 10 * time.Second
)

// ReloadError returns why the latest answer of Config.ReloadPolicies is not in force, or nil. It never waits.
func (n *Node) ReloadError() error {
	if err := n.reloadError.Load(); err != nil {
		return *err
	}
	return nil
}

// A reload is one call of Config.ReloadPolicies.
type reload struct {
	from, to planner.Config
	err      error
}

func (r reload) repeats(other reload) bool {
	return fmt.Sprint(r.err) == fmt.Sprint(other.err) && reflect.DeepEqual(r.to, other.to)
}

// followPolicies waits for an answer to repeat, since a file can be read while an editor is writing it.
func (n *Node) followPolicies(ctx context.Context) {
	var guard detach.Guard
	var previous reload
	for first := true; ctx.Err() == nil; first = false {
		latest := n.askForPolicies(ctx, &guard)
		if !first && latest.repeats(previous) || errors.Is(latest.err, context.DeadlineExceeded) {
			n.takeReload(ctx, latest)
		}
		previous = latest
		sleep(ctx, reloadInterval)
	}
}

func (n *Node) askForPolicies(ctx context.Context, guard *detach.Guard) reload {
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	from := n.active.Load().ForPlanner()
	to, err := detach.Call(ctx, guard, func(ctx context.Context) (planner.Config, error) {
		return n.config.ReloadPolicies(ctx, from)
	})
	to.Machine = from.Machine
	return reload{from: from, to: to, err: err}
}

// takeReload logs each failure once.
func (n *Node) takeReload(ctx context.Context, latest reload) {
	err := latest.err
	isNew := err == nil && !reflect.DeepEqual(latest.from, latest.to)
	if isNew {
		err = n.applyReload(ctx, latest)
	}
	if ctx.Err() != nil {
		return
	}
	before := n.ReloadError()
	n.reloadError.Store(&err)
	switch logger := klog.FromContext(ctx); {
	case err == nil && (isNew || before != nil):
		logger.Info("Reloaded the configuration", "classes", len(latest.to.Classes.Classes))
	case err != nil && fmt.Sprint(err) != fmt.Sprint(before):
		logger.Error(err, "Cannot reload the configuration; the last good one stays")
	}
}

// applyReload changes the classes and the node's own policies in one step, since a class can need a policy.
func (n *Node) applyReload(ctx context.Context, r reload) error {
	change := func(now *Config) {
		// If the host has called Reconfigure meanwhile, the next reload starts from that.
		if reflect.DeepEqual(now.ForPlanner(), r.from) {
			now.SetPolicies(r.to)
		}
	}
	if r.keepsNodePolicies() {
		_, err := n.reconfigure(ctx, change, n.switchClasses)
		return err
	}
	if _, err := n.reconfigure(ctx, change, n.repair); err != nil {
		return err
	}
	if n.enforcer != nil {
		n.pinAll(ctx)
	}
	return nil
}

func (r reload) keepsNodePolicies() bool {
	r.to.Classes = r.from.Classes
	r.to.FollowHints = r.from.FollowHints
	return reflect.DeepEqual(r.from, r.to)
}

// pinAll is for the pods that were admitted under the policy none.
func (n *Node) pinAll(ctx context.Context) {
	for _, pod := range n.Snapshot().Pods() {
		if pod.Phase() != state.Active || pod.IsTrackedOnly() {
			continue
		}
		if _, err := n.Pin(ctx, pod.UID); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot pin a running pod", "pod", pod.String())
		}
	}
}
