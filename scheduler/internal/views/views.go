// Package views reads the view that a node publishes in its NodeResourceTopology object.
package views

import (
	"encoding/base64"
	"errors"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/nrt"
	"github.com/berth/berth/planner"
)

// A State says whether a node's view can be used. It is also the value of a metric's label.
type State string

// The states. docs/scheduler.md describes them.
const (
	Usable  State = "usable"
	Missing State = "missing"
	Damaged State = "damaged"
	TooNew  State = "too-new"
	// Orphaned: its node is gone, or is another of the same name.
	Orphaned State = "orphaned"
	// Stale: it has stopped following the node's pods.
	Stale State = "stale"
)

// States returns them all.
func States() []State { return []State{Usable, Missing, Damaged, TooNew, Orphaned, Stale} }

// Attributes are what an object says to Berth.
type Attributes struct {
	// Text is the encoded view. It is empty if another program has written the object.
	Text string
	// NodeUID is empty if the object does not name its node.
	NodeUID                        types.UID
	Fingerprint, FingerprintMethod string
}

// AttributesOf decodes nothing.
func AttributesOf(object *v1alpha2.NodeResourceTopology) (a Attributes) {
	for _, owner := range object.OwnerReferences {
		if owner.Kind == "Node" {
			a.NodeUID = owner.UID
		}
	}
	for _, attribute := range object.Attributes {
		switch attribute.Name {
		case nrt.View:
			a.Text = attribute.Value
		case nrt.Fingerprint:
			a.Fingerprint = attribute.Value
		case nrt.FingerprintMethod:
			a.FingerprintMethod = attribute.Value
		}
	}
	return a
}

// Decode returns the view, or the cause of a state other than Usable and Missing.
func (a Attributes) Decode(decoder *planner.Decoder) (*planner.View, State, error) {
	if a.Text == "" {
		return nil, Missing, nil
	}
	encoded, err := base64.StdEncoding.DecodeString(a.Text)
	if err != nil {
		return nil, Damaged, err
	}
	switch view, err := decoder.Decode(encoded); {
	case err == nil:
		return view, Usable, nil
	case errors.Is(err, planner.ErrNewerVersion):
		return nil, TooNew, err
	default:
		return nil, Damaged, err
	}
}
