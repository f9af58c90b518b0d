package scheduler

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/nrt"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// A viewState is also the value of a metric's label.
type viewState string

const (
	usable  viewState = "usable"
	missing viewState = "missing"
	damaged viewState = "damaged"
	tooNew  viewState = "too-new"
	// orphaned: its node is gone, or is another of the same name.
	orphaned viewState = "orphaned"
	// stale: it has stopped following the node's pods.
	stale viewState = "stale"
)

var viewStates = []viewState{usable, missing, damaged, tooNew, orphaned, stale}

// A report is what a node's object says, and what the review has made of that. It is immutable.
type report struct {
	// view is nil unless the state is usable or stale.
	view  *planner.View
	state viewState
	// sum is of the view's text.
	sum [sha256.Size]byte
	// nodeUID is empty if the object does not name its node.
	nodeUID                        types.UID
	fingerprint, fingerprintMethod string
	// lingering are the pods that only the view, or only the API server, has had for long.
	lingering sets.Set[types.UID]
}

var noReport = &report{state: missing}

// newReport decodes the view unless the last report has the same. With an error, the report's state says as much.
func newReport(object *v1alpha2.NodeResourceTopology, last *report, decoder *planner.Decoder) (*report, error) {
	r := &report{state: missing, lingering: last.lingering}
	for _, owner := range object.OwnerReferences {
		if owner.Kind == "Node" {
			r.nodeUID = owner.UID
		}
	}
	var text string
	for _, attribute := range object.Attributes {
		switch attribute.Name {
		case nrt.View:
			text = attribute.Value
		case nrt.Fingerprint:
			r.fingerprint = attribute.Value
		case nrt.FingerprintMethod:
			r.fingerprintMethod = attribute.Value
		}
	}
	if text == "" {
		return r, nil
	}
	r.sum = sha256.Sum256([]byte(text))
	var err error
	if r.sum == last.sum && last.view != nil {
		r.view = last.view
	} else {
		r.view, err = decodeView(text, decoder)
	}
	switch {
	case err == nil:
		r.state = usable
	case errors.Is(err, planner.ErrNewerVersion):
		r.state = tooNew
	default:
		r.state = damaged
	}
	return r, err
}

func decodeView(text string, decoder *planner.Decoder) (*planner.View, error) {
	encoded, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, err
	}
	return decoder.Decode(encoded)
}

// layout is for a report that has a view.
func (r *report) layout() *topology.Layout { return r.view.Snapshot().Allocatable().Layout }

// saysTheSame leaves out the review's findings.
func (r *report) saysTheSame(other *report) bool {
	return r.sum == other.sum && r.nodeUID == other.nodeUID && r.fingerprint == other.fingerprint
}

// stateFor takes the Node of that name, or nil.
func (r *report) stateFor(node *v1.Node) viewState {
	if r.state != missing && (node == nil || r.nodeUID != "" && r.nodeUID != node.UID) {
		return orphaned
	}
	return r.state
}
