package simulate

// The scheduler's plugins read most objects through informers, so those are put into the fake client. Nodes and pods,
// of which there are many, go straight into the scheduler's cache.

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/berth/berth/scheduler/internal/snapshot"
)

// An informer has a new object within moments. The limit only keeps a fault from hanging the program.
const (
	informerPoll  = 50 * time.Microsecond
	informerLimit = time.Minute
)

func (s *Scheduler) store(c *snapshot.Cluster) error {
	var nominated []v1.Pod
	for _, pod := range c.Unbound {
		if pod.Status.NominatedNodeName != "" {
			nominated = append(nominated, *pod)
			nominated[len(nominated)-1].Spec.SchedulerName = SchedulerName
		}
	}
	return errors.Join(
		storeAll(s, nominated), storeAll(s, c.Namespaces),
		storeAll(s, c.Claims), storeAll(s, c.DeviceClasses), storeAll(s, c.Slices), storeAll(s, c.TaintRules),
		storeAll(s, c.VolumeClaims), storeAll(s, c.Volumes), storeAll(s, c.Classes), storeAll(s, c.Drivers),
		storeAll(s, c.CSINodes), storeAll(s, c.Capacities), storeAll(s, c.Attachments),
		storeAll(s, c.ReplicaSets),
	)
}

func storeAll[T any, Object interface {
	*T
	runtime.Object
}](s *Scheduler, list []T) error {
	for i := range list {
		if err := s.client.Tracker().Add(Object(&list[i])); err != nil {
			return err
		}
	}
	return nil
}

// add returns once the scheduler has the object.
func (s *Scheduler) add(ctx context.Context, object runtime.Object, hasArrived func() bool) error {
	if err := s.client.Tracker().Add(object); err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, informerPoll, informerLimit, true, func(context.Context) (bool, error) {
		return hasArrived(), nil
	})
}

func (s *Scheduler) addSlices(ctx context.Context, added []*resourceapi.ResourceSlice) error {
	count := func() int {
		all, _ := s.framework.SharedDRAManager().ResourceSlices().ListWithDeviceTaintRules() // a lister's never fails
		return len(all)
	}
	for _, slice := range added {
		before := count()
		if err := s.add(ctx, slice, func() bool { return count() > before }); err != nil {
			return err
		}
	}
	return nil
}
