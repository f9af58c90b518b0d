package adapter

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
)

// locateTimeout bounds how long the API server can hold up the kubelet's serial admission.
const locateTimeout = 2 * time.Second

type claimSource struct{ *core }

func (c claimSource) ResourceClaim(ctx context.Context, namespace, name string) (*resourceapi.ResourceClaim, error) {
	client := c.client()
	if client == nil {
		return nil, errors.New("a standalone kubelet has no ResourceClaims")
	}
	return client.ResourceV1().ResourceClaims(namespace).Get(ctx, name, metav1.GetOptions{})
}

// PrepareDynamicResources prepares the pod's claims.
func (m *core) PrepareDynamicResources(ctx context.Context, pod *v1.Pod) error {
	if err := m.readmit(ctx, pod); err != nil {
		return err
	}
	return m.node.PrepareClaims(ctx, pod)
}

// PodMightNeedToUnprepareResources keeps a pod from counting as ended while a driver has its claim prepared.
func (m *core) PodMightNeedToUnprepareResources(uid types.UID) bool {
	return m.node.HoldsClaims(uid)
}

// locateClaims puts a new pod near as many of its claims as it can find in time.
func (m *core) locateClaims(ctx context.Context, pod *v1.Pod) berth.PlaceOption {
	if m.client() == nil || len(podspec.Claims(pod)) == 0 || !m.isNewPod(pod.UID) || !m.canFollowClaims(pod) {
		return berth.NearClaims()
	}
	ctx, cancel := context.WithTimeout(ctx, locateTimeout)
	defer cancel()
	published, listErr := m.slices(ctx)
	devices, err := dra.Locate(ctx, claimSource{m}, published, pod)
	// The node authorizer lets a kubelet read a claim only once it has seen the pod on that node.
	for apierrors.IsForbidden(err) && pause(ctx) == nil {
		devices, err = dra.Locate(ctx, claimSource{m}, published, pod)
	}
	if err = errors.Join(listErr, err); err != nil {
		klog.FromContext(ctx).Error(err, "Admitting a pod without knowing where all its claims lie", "pod", klog.KObj(pod))
	}
	return berth.NearClaims(devices...)
}

// canFollowClaims is false for a pod whose place cannot depend on its claims, and which then need not wait for them.
func (m *core) canFollowClaims(pod *v1.Pod) bool {
	verdict, err := m.node.Fit(pod, berth.FitQuery{})
	if err != nil || verdict.Refusal != nil {
		return true
	}
	planned := verdict.Grant.Pod()
	return planned != nil && (!planned.HoldsNothing() || placement.HasLocalRequests(planned))
}

func (m *core) slices(ctx context.Context) ([]resourceapi.ResourceSlice, error) {
	onNode := fields.OneTermEqualSelector(resourceapi.ResourceSliceSelectorNodeName, string(m.options.NodeConfig.NodeName))
	list, err := m.client().ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{FieldSelector: onNode.String()})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// wipeSlices keeps the scheduler from sending pods to a driver that has gone.
func (m *core) wipeSlices(ctx context.Context, driver string) error {
	return m.deleteSlices(ctx, func(other string) bool { return other == driver })
}

// wipeUnclaimedSlices is for the drivers that went while the kubelet was down.
func (m *core) wipeUnclaimedSlices(ctx context.Context) {
	neverCame := func(driver string) bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return !m.drivers.Has(driver)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(dra.DefaultGoneAfter):
		}
		err := m.deleteSlices(ctx, neverCame)
		if err == nil {
			return
		}
		klog.FromContext(ctx).V(2).Info("Cannot delete the ResourceSlices of absent drivers yet", "cause", err)
	}
}

func (m *core) deleteSlices(ctx context.Context, ofDriver func(string) bool) error {
	if m.client() == nil {
		return nil
	}
	published, err := m.slices(ctx)
	if apierrors.IsNotFound(err) {
		return nil // the cluster has no DRA
	}
	for _, slice := range published {
		if node := slice.Spec.NodeName; node != nil && *node == string(m.options.NodeConfig.NodeName) && ofDriver(slice.Spec.Driver) {
			if deleteErr := m.client().ResourceV1().ResourceSlices().Delete(ctx, slice.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(deleteErr) {
				err = errors.Join(err, deleteErr)
			}
		}
	}
	return err
}
