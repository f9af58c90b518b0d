package scheduler

import (
	"crypto/sha256"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/views"
	"github.com/berth/berth/topology"
)

// A report is what a node's object says, and what the review has made of that. It is immutable.
type report struct {
	// view is nil unless the state is usable or stale.
	view  *planner.View
	state views.State
	// sum is of the view's text.
	sum [sha256.Size]byte
	// nodeUID is empty if the object does not name its node.
	nodeUID                        types.UID
	fingerprint, fingerprintMethod string
	// lingering are the pods that only the view, or only the API server, has had for long.
	lingering sets.Set[types.UID]
}

var noReport = &report{state: views.Missing}

// newReport decodes the view unless the last report has the same. With an error, the report's state says as much.
func newReport(object *v1alpha2.NodeResourceTopology, last *report, decoder *planner.Decoder) (*report, error) {
	a := views.AttributesOf(object)
	r := &report{nodeUID: a.NodeUID, fingerprint: a.Fingerprint, fingerprintMethod: a.FingerprintMethod}
	r.lingering = last.lingering
	if a.Text != "" {
		r.sum = sha256.Sum256([]byte(a.Text))
	}
	if r.sum == last.sum && last.view != nil {
		r.view, r.state = last.view, views.Usable
		return r, nil
	}
	var err error
	r.view, r.state, err = a.Decode(decoder)
	return r, err
}

// layout is for a report that has a view.
func (r *report) layout() *topology.Layout { return r.view.Snapshot().Allocatable().Layout }

// saysTheSame leaves out the review's findings.
func (r *report) saysTheSame(other *report) bool {
	return r.sum == other.sum && r.nodeUID == other.nodeUID && r.fingerprint == other.fingerprint
}

// stateFor takes the Node of that name, or nil.
func (r *report) stateFor(node *v1.Node) views.State {
	if r.state != views.Missing && (node == nil || r.nodeUID != "" && r.nodeUID != node.UID) {
		return views.Orphaned
	}
	return r.state
}
