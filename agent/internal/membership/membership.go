// Package membership tells a daemon that is being stopped whether its node has left its pool.
//
// The signal is the same for an upgrade, a change of pool, a shutdown and an uninstall. The daemon must undo its work
// only if no daemon of its kind is going to follow it.
package membership

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/agent/internal/apiclient"
)

// Label has the name of a node's pool.
const Label = "berth/pool"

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
		isWanted, err := d.isWanted(ctx)
		switch {
		case err == nil:
			return !isWanted, nil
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

// isWanted reports whether the node's pool has a DaemonSet of the daemon's kind.
func (d Daemon) isWanted(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node, err := d.API.Node(ctx, d.Node, metav1.GetOptions{})
	if err != nil {
		return false, err // a kubelet registers a deleted Node again, with its labels
	}
	pool := node.Labels[Label]
	if pool == "" {
		return false, nil
	}
	set, err := d.API.DaemonSet(ctx, d.Namespace, d.Kind+"-"+pool)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && set.DeletionTimestamp == nil, err
}
