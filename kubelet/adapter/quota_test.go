package adapter

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
)

// quotaBook stands in for the pods' cgroups, and keeps only their quotas. The rig's mutex guards it.
type quotaBook struct {
	cm.PodContainerManager
	rig    *rig
	quotas map[types.UID]int64
	// stall is called before each change, without the mutex.
	stall func(types.UID)
}

type withQuotaBook struct {
	cm.ContainerManager
	book *quotaBook
}

func (w withQuotaBook) NewPodContainerManager() cm.PodContainerManager { return w.book }

func newQuotaRig(t *testing.T, cpuPolicy string) (*rig, *quotaBook) {
	t.Helper()
	book := &quotaBook{quotas: map[types.UID]int64{}, stall: func(types.UID) {}}
	r := newRig(t, func(r *rig) {
		book.rig = r
		r.cgroups = withQuotaBook{r.cgroups, book}
		r.nodeConfig.CgroupsPerQOS = true
		r.nodeConfig.CPUManagerPolicy = cpuPolicy
	})
	return r, book
}

func (b *quotaBook) of(uid types.UID) (quota int64) {
	b.rig.change(func() { quota = b.quotas[uid] })
	return quota
}

func (b *quotaBook) set(uid types.UID, quota int64) { b.rig.change(func() { b.quotas[uid] = quota }) }

func (b *quotaBook) await(uid types.UID, quota int64) {
	b.rig.t.Helper()
	expect.Eventually(b.rig.t, fmt.Sprint("the pod's quota ", quota), func() bool { return b.of(uid) == quota })
}

func (b *quotaBook) Exists(pod *v1.Pod) bool { return b.of(pod.UID) != 0 }

func (b *quotaBook) EnsureExists(_ klog.Logger, pod *v1.Pod) error {
	b.set(pod.UID, 100*pod.Spec.Containers[0].Resources.Limits.Cpu().MilliValue())
	return nil
}

func (b *quotaBook) GetPodCgroupConfig(pod *v1.Pod, _ v1.ResourceName) (*cm.ResourceConfig, error) {
	return &cm.ResourceConfig{CPUQuota: new(b.of(pod.UID))}, nil
}

func (b *quotaBook) SetPodCgroupConfig(_ klog.Logger, pod *v1.Pod, config *cm.ResourceConfig) error {
	b.stall(pod.UID)
	b.set(pod.UID, *config.CPUQuota)
	return nil
}

// start takes a pod from its admission to a container that runs with the given quota.
func (r *rig) start(pod *v1.Pod, quota int64) (id string) {
	r.t.Helper()
	expect.NoError(r.t, r.NewPodContainerManager().EnsureExists(klog.Background(), r.add(pod)))
	id = r.create(pod, &pod.Spec.Containers[0])
	r.change(func() { r.containers[id].quota = quota })
	r.set(id, runtimeapi.ContainerState_CONTAINER_RUNNING)
	return id
}

// reconcile returns once a whole reconciliation has begun and ended.
func (r *rig) reconcile() {
	for range 3 {
		r.nudge <- struct{}{}
	}
}

func TestQuotasFollowAPodIntoTheSharedPoolAndBack(t *testing.T) {
	r, book := newQuotaRig(t, "static")
	id := r.start(testpod.New("a", wholeNode), noQuota)
	expect.Equal(t, book.of("a"), noQuota)

	r.restart(func() { r.nodeConfig.ReservedSystemCPUs = cpuset.New(0, 4) })
	r.awaitPlace(id, "0-7", 400_000)
	book.await("a", 400_000)

	r.restart(func() { r.nodeConfig.ReservedSystemCPUs = cpuset.New(0) })
	r.awaitPlace(id, "4-7", noQuota)
	book.await("a", noQuota)
}

func TestAQuotaThatSomebodyElseHasLiftedStaysLifted(t *testing.T) {
	r, book := newQuotaRig(t, "none")
	id := r.start(testpod.New("a", "cpu=5 memory=1Gi"), noQuota)
	book.set("a", noQuota)
	r.reconcile()
	expect.Equal(t, book.of("a"), noQuota)

	r.restart(func() { r.nodeConfig.CPUManagerPolicy = "static" }) // no node has room for it
	r.awaitPlace(id, "0-7", noQuota)
	r.reconcile()
	expect.Equal(t, book.of("a"), noQuota)
}

func TestAQuotaThatSomebodyElseHasSetStaysSet(t *testing.T) {
	r, book := newQuotaRig(t, "static")
	r.start(testpod.New("a", smaller), noQuota)
	book.set("a", 50_000)
	r.reconcile()
	expect.Equal(t, book.of("a"), 50_000)
}

func TestAResizeThatIsOnlyAdmittedLiftsNoQuota(t *testing.T) {
	r, book := newQuotaRig(t, "static")
	id := r.start(testpod.New("a", "cpu=500m memory=1Gi"), 50_000)
	expect.Equal(t, r.ask(lifecycle.ResizeOperation, testpod.New("a", larger)).Admit, true)
	r.awaitPlace(id, "1-3", 50_000)
	r.reconcile()
	expect.Equal(t, book.of("a"), 50_000)
}

func TestAStalledCgroupHoldsUpNoOtherPod(t *testing.T) {
	r, book := newQuotaRig(t, "static")
	slow := r.add(testpod.New("slow", "cpu=500m memory=1Gi"))
	stalled, resume := make(chan struct{}), make(chan struct{})
	book.stall = func(uid types.UID) {
		if uid == slow.UID {
			close(stalled)
			<-resume
		}
	}
	resized := make(chan error)
	go func() {
		config := &cm.ResourceConfig{CPUQuota: new(int64(60_000))}
		resized <- r.NewPodContainerManager().SetPodCgroupConfig(klog.Background(), slow, config)
	}()
	<-stalled
	r.start(testpod.New("a", smaller), noQuota)
	expect.Equal(t, book.of("a"), noQuota)
	close(resume)
	expect.NoError(t, <-resized)
}
