package scheduler

import (
	"cmp"
	"context"
	"maps"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
)

// EventsToRegister has the changes that the scheduler sees before the plugin does.
func (p *plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete}, QueueingHintFn: p.afterPodLeft},
		{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.Update}, QueueingHintFn: afterPodChanged},
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add}},
		{Event: fwk.ClusterEvent{Resource: fwk.ResourceClaim, ActionType: fwk.Update | fwk.Delete}, QueueingHintFn: p.afterClaimChanged},
		{Event: fwk.ClusterEvent{Resource: fwk.ResourceSlice, ActionType: fwk.All}, QueueingHintFn: p.afterDevicesChanged},
		{Event: fwk.ClusterEvent{Resource: fwk.DeviceClass, ActionType: fwk.Add | fwk.Update}, QueueingHintFn: p.afterDevicesChanged},
	}, nil
}

// afterPodLeft is also called for a failed bind, and for a nomination that has ended.
func (p *plugin) afterPodLeft(_ klog.Logger, pod *v1.Pod, oldObject, _ any) (fwk.QueueingHint, error) {
	left, ok := oldObject.(*v1.Pod)
	if !ok || left == nil {
		return fwk.Queue, nil
	}
	if p.waiting.mayWaitFor(pod.UID, p.lookUp(cmp.Or(left.Spec.NodeName, left.Status.NominatedNodeName))) {
		return fwk.Queue, nil
	}
	return fwk.QueueSkip, nil
}

func afterPodChanged(_ klog.Logger, _ *v1.Pod, oldObject, newObject any) (fwk.QueueingHint, error) {
	before, _ := oldObject.(*v1.Pod)
	after, _ := newObject.(*v1.Pod)
	if before != nil && after != nil && signatureOf(before) == signatureOf(after) && maps.Equal(before.Labels, after.Labels) {
		return fwk.QueueSkip, nil
	}
	return fwk.Queue, nil
}

// afterClaimChanged looks for devices that have become free, which may be on a NUMA node with room.
func (p *plugin) afterClaimChanged(logger klog.Logger, pod *v1.Pod, oldObject, newObject any) (fwk.QueueingHint, error) {
	before, _ := oldObject.(*resourceapi.ResourceClaim)
	after, _ := newObject.(*resourceapi.ResourceClaim)
	if before != nil && before.Status.Allocation == nil || after != nil && after.Status.Allocation != nil {
		return fwk.QueueSkip, nil
	}
	return p.afterDevicesChanged(logger, pod, oldObject, newObject)
}

func (p *plugin) afterDevicesChanged(_ klog.Logger, pod *v1.Pod, _, _ any) (fwk.QueueingHint, error) {
	if p.dra.hasClaims(pod) {
		return fwk.Queue, nil
	}
	return fwk.QueueSkip, nil
}
