package berth

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/detach"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/state/kubeletfiles"
)

const (
	// runningPodsTimeout keeps a runtime that hangs from blocking the start.
	runningPodsTimeout = 10 * time.Second
	adoptionRetry      = time.Second
	// mendInterval is how long a deleted or outdated checkpoint stays so on an idle node.
	mendInterval = time.Second
	// mirrorGrace is how long Close waits for the last write of the kubelet's files.
	mirrorGrace = 10 * time.Second
)

// RunningPod is a pod, and where the runtime has its containers.
type RunningPod struct {
	Pod *v1.Pod
	// Containers have their cpusets as CPUs and Mems, shared or not, and their devices if the host
	// knows them. A place without a container's name is the pod's own, from its cgroup.
	Containers []Place
}

// KubeletFiles says what to do with a kubelet's own state files.
type KubeletFiles struct {
	kubeletfiles.Dirs
	// Import takes over their pods if StateDir has never had a checkpoint.
	Import bool
	// Mirror has Run keep them current, off the admission path, for programs that read them.
	// After damage to the checkpoint, the pods that it has lost are taken from there.
	Mirror bool
}

// seed gives a new folder its first state.
func (c *Config) seed(tx *ledger.Tx) (damage []string) {
	if c.AdoptAtFirstStart {
		tx.MarkIncomplete()
	}
	if !c.KubeletFiles.Import {
		return nil
	}
	return kubeletfiles.Import(tx, c.KubeletFiles.Dirs)
}

// salvage takes the mirror for a second copy of what damage may have lost.
func (k KubeletFiles) salvage(tx *ledger.Tx) (damage []string) {
	if !k.Mirror {
		return nil
	}
	return kubeletfiles.Import(tx, k.Dirs)
}

// restore adopts what damage may have lost if the host answers, and fits all to the machine in any case.
func (n *Node) restore(ctx context.Context) error {
	running, err := n.askRunningPods(ctx)
	if err != nil {
		logNoAdoption(ctx, err)
	}
	return n.adoptAndRepair(ctx, running, err == nil)
}

// mirror gives up on a folder that hangs once the node is closing.
func (n *Node) mirror(ctx context.Context) error {
	err := detach.Do(ctx, mirrorGrace, func(ctx context.Context) error {
		kubeletfiles.Mirror(ctx, n.config.KubeletFiles.Dirs, n.store)
		return nil
	})
	if err != nil {
		return fmt.Errorf("write the kubelet's state files: %w", err)
	}
	return nil
}

func (n *Node) guardCheckpoint(ctx context.Context) {
	for ctx.Err() == nil {
		n.store.Mend(ctx)
		sleep(ctx, mendInterval)
	}
}

// finishAdoption asks the host until it answers.
func (n *Node) finishAdoption(ctx context.Context) {
	var logged string
	for n.Snapshot().Incomplete() {
		sleep(ctx, adoptionRetry)
		if ctx.Err() != nil {
			return
		}
		if err := n.tryAdoption(ctx); err != nil && ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			logNoAdoption(ctx, err)
		}
	}
}

func (n *Node) tryAdoption(ctx context.Context) error {
	running, err := n.askRunningPods(ctx)
	if err != nil {
		return err
	}
	defer n.SweepSoon() // for the adopted pods' containers
	return n.adoptAndRepair(ctx, running, true)
}

func logNoAdoption(ctx context.Context, err error) {
	klog.FromContext(ctx).Error(err, "Cannot learn what the running containers hold; nothing exclusive is granted until then")
}

// adoptAndRepair adds what it has done to the report.
func (n *Node) adoptAndRepair(ctx context.Context, running []RunningPod, answered bool) error {
	return n.store.Update(ctx, func(tx *ledger.Tx) error {
		report := n.Report()
		if answered && tx.Incomplete() {
			losses := append(n.config.KubeletFiles.salvage(tx), n.adopt(tx, running)...)
			klog.FromContext(ctx).Info("Adopted the running pods", "pods", len(running), "losses", losses)
			for _, loss := range losses {
				if !slices.Contains(report.Damage, loss) {
					report.Damage = append(slices.Clip(report.Damage), loss)
				}
			}
		}
		repaired, err := n.repair(ctx, tx, n.viewIn(tx).Planner())
		if err == nil {
			report.Displaced, report.Ignored = slices.Concat(report.Displaced, repaired.Displaced), repaired.Ignored
			n.report.Store(&report)
		}
		return err
	})
}

func (n *Node) askRunningPods(ctx context.Context) ([]RunningPod, error) {
	if n.config.RunningPods == nil || !n.Snapshot().Incomplete() {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, runningPodsTimeout)
	defer cancel()
	return detach.Call(ctx, &n.runningPodsCalls, n.config.RunningPods)
}

// adopt adds the running pods that the ledger has lost, or knows only in part. They win over others' claims.
func (n *Node) adopt(tx *ledger.Tx, running []RunningPod) (losses []string) {
	var pods, corrected []*ledger.Pod
	for _, r := range running {
		request, err := ledger.NewPod(r.Pod)
		if err != nil {
			losses = append(losses, "left out: "+err.Error())
			continue
		}
		known := tx.Pod(request.UID)
		if pod := n.viewIn(tx).Planner().Adopted(tx.Usage(), request, r.holdings(), known); pod != nil {
			pods = append(pods, pod)
			if known != nil {
				corrected = append(corrected, known)
			}
		}
	}
	// All nodes may mean no limit, so such a claim goes first, and gives way to any other.
	widest := func(pod *ledger.Pod) (nodes int) {
		for _, block := range pod.Memory() {
			nodes = max(nodes, block.Nodes.Len())
		}
		return nodes
	}
	slices.SortStableFunc(pods, func(a, b *ledger.Pod) int { return widest(b) - widest(a) })
	losses = append(losses, tx.Restore(pods)...)
	tx.MarkComplete()
	for _, stale := range corrected {
		refilled := n.viewIn(tx).Refill(stale)
		if refilled == tx.Pod(stale.UID) {
			continue
		}
		if err := tx.Amend(refilled); err != nil {
			losses = append(losses, "left unpinned: "+err.Error())
		}
	}
	return losses
}

// holdings returns the places as a pod that has nothing else.
func (r RunningPod) holdings() *ledger.Pod {
	pod := &ledger.Pod{}
	for _, place := range r.Containers {
		a := ledger.Assignment{CPUs: bitset.FromCPUSet(place.CPUs), Mems: bitset.FromCPUSet(place.Mems)}
		for _, resource := range slices.Sorted(maps.Keys(place.Devices)) {
			grant := ledger.DeviceGrant{Resource: resource, BootID: ledger.UnknownBoot}
			for _, id := range place.Devices[resource] {
				grant.Devices = append(grant.Devices, ledger.Device{ID: id})
			}
			a.Devices = append(a.Devices, grant)
		}
		if place.Container == "" {
			pod.PodLevel = &ledger.PodLevel{Assignment: a}
		} else {
			pod.Containers = append(pod.Containers, ledger.Container{Name: place.Container, Assignment: a})
		}
	}
	return pod
}
