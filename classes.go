package berth

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"k8s.io/klog/v2"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/detach"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

const (
	reloadInterval = 500 * time.Millisecond
	reloadTimeout  = 10 * time.Second
)

// SetClasses replaces the classes while the node runs. Pods keep the policies that they were admitted under,
// and admissions in flight are planned again. Invalid classes change nothing.
// Change nothing that they point to afterwards.
func (n *Node) SetClasses(ctx context.Context, classes class.Config) (Report, error) {
	return n.reconfigure(ctx, func(now *Config) { now.Classes = classes }, n.switchClasses)
}

// switchClasses needs a repair only if the isolated CPUs have come free, which may be what an unpinned pod lacks.
func (n *Node) switchClasses(ctx context.Context, config Config, planner *placement.Planner) (Report, error) {
	if !n.Snapshot().Allocatable().Withheld.Within(planner.Allocatable().Withheld) {
		return n.repair(ctx, config, planner)
	}
	return Report{Ignored: planner.Ignored()}, n.store.Update(ctx, func(tx *ledger.Tx) error {
		n.committer.Switch(tx, planner)
		tx.Flush() // the format of the checkpoint says whether there are classes
		n.active.Store(&config)
		return nil
	})
}

// ReloadError returns why the latest answer of Config.ReloadClasses is not in force, or nil. It never waits.
func (n *Node) ReloadError() error {
	if err := n.reloadError.Load(); err != nil {
		return *err
	}
	return nil
}

// A reload is one answer of Config.ReloadClasses.
type reload struct {
	classes class.Config
	err     error
}

func (r reload) equal(other reload) bool {
	return fmt.Sprint(r.err) == fmt.Sprint(other.err) && reflect.DeepEqual(r.classes, other.classes)
}

// followClasses waits for an answer to repeat, since a file can be read while an editor is writing it.
func (n *Node) followClasses(ctx context.Context) {
	var guard detach.Guard
	var previous reload
	for first := true; ctx.Err() == nil; first = false {
		var latest reload
		limited, cancel := context.WithTimeout(ctx, reloadTimeout)
		latest.classes, latest.err = detach.Call(limited, &guard, n.config.ReloadClasses)
		cancel()
		if !first && latest.equal(previous) || errors.Is(latest.err, context.DeadlineExceeded) {
			n.applyClasses(ctx, latest)
		}
		previous = latest
		sleep(ctx, reloadInterval)
	}
}

func (n *Node) applyClasses(ctx context.Context, latest reload) {
	logger := klog.FromContext(ctx)
	err := latest.err
	isNew := err == nil && !reflect.DeepEqual(latest.classes, n.Config().Classes)
	if isNew {
		_, err = n.SetClasses(ctx, latest.classes)
	}
	if ctx.Err() != nil {
		return
	}
	before := n.ReloadError()
	n.reloadError.Store(&err)
	switch {
	case err == nil && (isNew || before != nil):
		logger.Info("Reloaded the classes", "classes", len(latest.classes.Classes))
	case err != nil && fmt.Sprint(err) != fmt.Sprint(before):
		logger.Error(err, "Cannot reload the classes; the last good ones stay")
	}
}
