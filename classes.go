package berth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"k8s.io/klog/v2"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/detach"
	"github.com/berth/berth/internal/ledger"
)

const (
	reloadInterval = 500 * time.Millisecond
	reloadTimeout  = 10 * time.Second
)

// SetClasses replaces the classes while the node runs. Pods keep the policies that they were admitted under,
// and admissions in flight are planned again. Invalid classes change nothing.
// Change nothing that they point to afterwards.
func (n *Node) SetClasses(ctx context.Context, classes class.Config) (Report, error) {
	return n.reconfigure(ctx, func(now *Config) { now.Classes = classes })
}

// ReloadError returns why the latest answer of Config.ReloadClasses is not in force, or nil. It never waits.
func (n *Node) ReloadError() error {
	if err := n.reloadError.Load(); err != nil {
		return *err
	}
	return nil
}

// classOf names the class that a pod has, or else the one that it asks for.
func (n *Node) classOf(request *ledger.Pod) string {
	if known := n.Snapshot().Pod(request.UID); known != nil {
		return known.Policy().Name
	}
	classes := n.Config().Classes
	for _, c := range classes.Classes {
		if c.Name == cmp.Or(request.NamedClass, classes.Default) && c.Allows(request.Namespace) {
			return c.Name
		}
	}
	return ""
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
