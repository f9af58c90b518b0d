package publish

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	topologyclient "github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/generated/clientset/versioned/typed/topology/v1alpha2"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// A writer knows what the API server has. Only its counters are safe for concurrent use.
type writer struct {
	name    string
	recheck time.Duration
	objects topologyclient.NodeResourceTopologyInterface
	nodes   corev1.NodeInterface

	// stored has no resource version if there is no object yet.
	stored *v1alpha2.NodeResourceTopology
	// owner has the object deleted with its node, and tells that from a later one of the same name.
	owner     metav1.OwnerReference
	recheckAt time.Time

	writes, failures atomic.Int64
}

func newWriter(config Config) (*writer, error) {
	objects, err := topologyclient.NewForConfig(config.APIServer)
	if err != nil {
		return nil, err
	}
	core, err := corev1.NewForConfig(config.APIServer)
	if err != nil {
		return nil, err
	}
	return &writer{
		name:    config.Node,
		recheck: config.Recheck,
		objects: objects.NodeResourceTopologies(),
		nodes:   core.Nodes(),
	}, nil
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
	switch {
	case equality.Semantic.DeepEqual(next, w.stored):
		return false, nil
	case next.ResourceVersion == "":
		next, err = w.objects.Create(ctx, next, metav1.CreateOptions{})
	default:
		next, err = w.objects.Update(ctx, next, metav1.UpdateOptions{})
	}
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
	node, err := w.nodes.Get(ctx, w.name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read the node: %w", err)
	}
	stored, err := w.objects.Get(ctx, w.name, metav1.GetOptions{})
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
