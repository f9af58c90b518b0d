package publish

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/berth/berth/agent/internal/apiclient"
)

// A writer knows what the API server has. Only its counters are safe for concurrent use.
type writer struct {
	name    string
	recheck time.Duration
	api     *apiclient.Client

	// stored has no resource version if there is no object yet.
	stored *v1alpha2.NodeResourceTopology
	// owner has the object deleted with its node, and tells that from a later one of the same name.
	owner     metav1.OwnerReference
	recheckAt time.Time

	writes, failures atomic.Int64
}

func newWriter(config Config) (*writer, error) {
	api, err := apiclient.New(config.APIServer)
	return &writer{name: config.Node, recheck: config.Recheck, api: api}, err
}

// write does nothing if the object has that already. After an error, the next call reads the object again.
func (w *writer) write(
	ctx context.Context,
	zones v1alpha2.ZoneList,
	attributes v1alpha2.AttributeList,
) (wrote bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer func() {
		if err != nil {
			w.failures.Add(1)
			w.recheckAt = time.Time{}
		}
	}()
	if !time.Now().Before(w.recheckAt) {
		if err := w.read(ctx); err != nil {
			return false, err
		}
	}
	next := w.stored.DeepCopy()
	next.OwnerReferences = []metav1.OwnerReference{w.owner}
	next.TopologyPolicies = nil
	next.Zones = zones
	next.Attributes = attributes
	if equality.Semantic.DeepEqual(next, w.stored) {
		return false, nil
	}
	next, err = w.api.WriteTopology(ctx, next)
	if apierrors.IsNotFound(err) {
		return false, fmt.Errorf("write the NodeResourceTopology: it or its CRD is missing: %w", err)
	}
	if err != nil {
		return false, fmt.Errorf("write the NodeResourceTopology: %w", err)
	}
	w.stored = next
	w.writes.Add(1)
	return true, nil
}

func (w *writer) read(ctx context.Context) error {
	node, err := w.api.Node(ctx, w.name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read the node: %w", err)
	}
	stored, err := w.api.Topology(ctx, w.name)
	if apierrors.IsNotFound(err) {
		stored = &v1alpha2.NodeResourceTopology{ObjectMeta: metav1.ObjectMeta{Name: w.name}}
	} else if err != nil {
		return fmt.Errorf("read the NodeResourceTopology: %w", err)
	}
	w.stored = stored
	w.owner = metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
	w.recheckAt = time.Now().Add(wait.Jitter(w.recheck, 0.2))
	return nil
}
