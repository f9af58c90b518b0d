package pool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/wholefile"
	"github.com/berth/berth/planner"
)

// lastGoodFile is in the host's state folder, while the node is in a pool.
const lastGoodFile = "last-good-pool.json"

// hintLease is how long a delivered file turns hints on after it was last touched. The file outlasts the chart, and
// so the admission policy, if the node is down at the uninstall.
const hintLease = 2 * time.Minute

// Source is where a host gets its policies from.
type Source struct {
	// Own returns the policies that the host has without a pool. It must not wait.
	Own func() *v1beta1.KubeletConfiguration
	// File is the pool's, or empty.
	File string
	// IsDelivered is set if a publisher copies File to the node. The file then exists only while the node is in a pool.
	IsDelivered bool
}

type follower struct {
	Source
	lastGood   string
	checkClass func(class.Class) error
	// own has the host's own classes and hints, and reloadOwn its ReloadPolicies, if any.
	own       planner.Config
	reloadOwn func(context.Context, planner.Config) (planner.Config, error)

	mu sync.Mutex
	// parsed is what read adds up to.
	read   inputs
	parsed settings
	// accepted is the last result that was found good and stored.
	accepted planner.Config
}

// Follow gives a configuration its pool's policies and classes, and has the node read those again while it runs.
// The configuration must have its Machine and its StateDir, and any classes of the host's own.
//
// If the pool is bad, the node starts with the last good one, and its ReloadError soon says why.
func Follow(ctx context.Context, config *berth.Config, source Source) error {
	f := &follower{
		Source:     source,
		lastGood:   filepath.Join(config.StateDir, lastGoodFile),
		checkClass: config.CheckClass,
		own:        config.ForPlanner(),
		reloadOwn:  config.ReloadPolicies,
	}
	policies, err := f.first(ctx)
	if err != nil {
		return err
	}
	config.SetPolicies(policies)
	config.ReloadPolicies = f.reload
	return nil
}

// first stores nothing, since the state folder is not the host's until the node is open.
func (f *follower) first(ctx context.Context) (planner.Config, error) {
	policies, cause := f.good(f.current, f.own)
	if cause == nil {
		return policies, nil
	}
	policies, err := f.good(f.stored, f.own)
	if err != nil && f.IsDelivered { // a kubelet must start, or nothing can deliver a better file
		policies, err = f.good(f.withoutPool, f.own)
	}
	if err != nil {
		return planner.Config{}, cause
	}
	klog.FromContext(ctx).Error(cause, "Starting with the last good configuration")
	return policies, nil
}

func (f *follower) good(read func() (inputs, error), own planner.Config) (planner.Config, error) {
	in, err := read()
	if err != nil {
		return planner.Config{}, err
	}
	policies, err := f.resolve(in, own)
	if err != nil {
		return planner.Config{}, err
	}
	return policies, f.check(policies)
}

// reload turns hints off even while the rest is bad, since the admission policy may be gone.
func (f *follower) reload(ctx context.Context, now planner.Config) (planner.Config, error) {
	next, err := f.reloadAll(ctx, now)
	if err != nil && now.FollowHints && !f.allowsHints() {
		now.FollowHints = false
		return now, nil
	}
	return next, err
}

func (f *follower) reloadAll(ctx context.Context, now planner.Config) (planner.Config, error) {
	own := f.own
	own.Machine = now.Machine
	if f.reloadOwn != nil {
		var err error
		if own, err = f.reloadOwn(ctx, own); err != nil {
			return now, err
		}
	}
	in, err := f.current()
	if err != nil {
		return now, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	policies, err := f.resolve(in, own)
	if err != nil || reflect.DeepEqual(policies, f.accepted) {
		return policies, err
	}
	if err := f.check(policies); err != nil {
		return now, err
	}
	if err := f.store(in); err != nil {
		return now, fmt.Errorf("keep a copy of the pool's configuration: %w", err)
	}
	f.accepted = policies
	return policies, nil
}

func (f *follower) withoutPool() (inputs, error) {
	own, err := json.Marshal(f.Own())
	return inputs{Own: string(own)}, err
}

func (f *follower) current() (inputs, error) {
	in, err := f.withoutPool()
	if err != nil || f.File == "" {
		return in, err
	}
	text, err := document.ReadRegularFile(f.File)
	if f.IsDelivered && errors.Is(err, fs.ErrNotExist) {
		return in, nil
	}
	if err == nil && len(text) == 0 {
		return in, fmt.Errorf("%s is empty", f.File)
	}
	in.Pool = string(text)
	return in, err
}

// stored has no last good pool for a host that is not meant to have one.
func (f *follower) stored() (inputs, error) {
	if f.File == "" {
		return inputs{}, fs.ErrNotExist
	}
	return document.Load(f.lastGood, document.Decode[inputs])
}

func (f *follower) store(in inputs) error {
	if in.Pool == "" {
		return os.RemoveAll(f.lastGood)
	}
	text, err := json.Marshal(in)
	if err != nil {
		return err
	}
	return wholefile.Write(f.lastGood, text)
}

// resolve takes the machine from own, and the classes unless the pool has some.
func (f *follower) resolve(in inputs, own planner.Config) (planner.Config, error) {
	if in != f.read {
		parsed, err := in.parse()
		if err != nil {
			return planner.Config{}, err
		}
		f.read = in
		f.parsed = parsed
	}
	policies := f.parsed.policies
	policies.Machine = own.Machine
	policies.Classes = own.Classes
	policies.AlignClaims = own.AlignClaims
	if f.parsed.classes != nil {
		policies.Classes = *f.parsed.classes
	}
	policies.FollowHints = f.allowsHints()
	return policies, nil
}

// allowsHints goes by the present file, and never by the last good one.
func (f *follower) allowsHints() bool {
	if f.own.FollowHints {
		return true
	}
	text, err := document.ReadRegularFile(f.File)
	var present hintField
	return err == nil && json.Unmarshal(text, &present) == nil && present.FollowHints && f.holdsHintLease()
}

func (f *follower) holdsHintLease() bool {
	if !f.IsDelivered {
		return true
	}
	info, err := os.Stat(f.File)
	return err == nil && time.Since(info.ModTime()).Abs() < hintLease
}

func (f *follower) check(policies planner.Config) error {
	_, err := planner.New(policies)
	if err == nil {
		err = policies.Classes.Check(f.checkClass)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", berth.ErrInvalidConfig, err)
	}
	return nil
}
