// Package membership tells a daemon that is being stopped whether its node has left its pool.
//
// The signal is the same for an upgrade, a change of pool, a shutdown and an uninstall. The daemon must undo its work
// only if no daemon of its kind is going to follow it.
package membership

import (
	"context"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/agent/internal/apiclient"
)

// Label has the name of a node's pool.
const Label = "berth/pool"

// needsAnnotation lists the fields of a class for which the chart has given an agent's pod more rights.
const needsAnnotation = "berth/needs"

const (
	// denialTime is how long the daemon's rights must be gone. An API server that is just starting denies requests too.
	denialTime = 10 * time.Second
	// askingTime leaves most of the pod's grace period for undoing its work.
	askingTime  = 20 * time.Second
	retryPause  = time.Second
	callTimeout = 3 * time.Second
)

// Daemon is a pod of one of the chart's DaemonSets.
type Daemon struct {
	API       *apiclient.Client
	Namespace string
	Node      string
	// Kind is berth-agent or berth-publisher. The chart names a pool's DaemonSet KIND-POOL.
	Kind string
	// WasForceDeleted reports whether the pod is known to be gone from the API server already.
	WasForceDeleted func() bool
}

// HasLeft returns an error if the API server cannot tell.
//
// An uninstall takes away the daemon's rights along with its DaemonSet, so a lasting denial counts as leaving.
// A forced deletion of the pod ends its token too, and does not count.
func (d Daemon) HasLeft(ctx context.Context) (bool, error) {
	began := time.Now()
	deniedSince := began
	for {
		successor, err := d.successor(ctx)
		switch {
		case err == nil:
			return successor == nil, nil
		case apierrors.IsUnauthorized(err) && d.WasForceDeleted():
			return false, nil
		case !apierrors.IsUnauthorized(err) && !apierrors.IsForbidden(err):
			deniedSince = time.Now()
		case time.Since(deniedSince) >= denialTime:
			return true, nil
		}
		if ctx.Err() != nil || time.Since(began) >= askingTime {
			return false, fmt.Errorf("ask whether the node is still in a pool: %w", err)
		}
		time.Sleep(retryPause)
	}
}

// NextLacksRights reports whether the next daemon will lack a right that the given pod has for the kernel's settings,
// and so could not undo those. It is false if the API server cannot tell.
func (d Daemon) NextLacksRights(ctx context.Context, own *v1.Pod) bool {
	successor, _ := d.successor(ctx)
	if successor == nil || own == nil {
		return false
	}
	next := sets.New(strings.Fields(successor.Spec.Template.Annotations[needsAnnotation])...)
	return !next.HasAll(strings.Fields(own.Annotations[needsAnnotation])...)
}

// successor returns the DaemonSet of the daemon's kind that the node's pool has, or nil.
func (d Daemon) successor(ctx context.Context) (*appsv1.DaemonSet, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node, err := d.API.Node(ctx, d.Node, metav1.GetOptions{})
	if err != nil || node.Labels[Label] == "" {
		return nil, err // a kubelet registers a deleted Node again, with its labels
	}
	set, err := d.API.DaemonSet(ctx, d.Namespace, d.Kind+"-"+node.Labels[Label])
	if apierrors.IsNotFound(err) || err == nil && set.DeletionTimestamp != nil {
		return nil, nil //nolint:nilnil // that is an answer
	}
	if err != nil {
		return nil, err
	}
	return set, nil
}
