package doctor

import (
	"cmp"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// A container is one that runs.
type container struct {
	// cgroup has its processes, and outer is the one that the runtime has named. They differ under crun.
	cgroup
	outer cgroup

	pod     *ledger.Pod
	name    string
	subject string
}

func (e *examination) checkContainers() (compared int) {
	ids := sets.New[string]()
	for _, c := range e.Report.GetContainers() {
		ids.Insert(c.GetId())
	}
	cgroups := findCgroups(e.Root, ids)
	_, isVersion2 := cgroup{e.Root, cgroupRoot}.read("cgroup.controllers")
	if ids.Len() > 0 && (len(cgroups) == 0 || !isVersion2) {
		e.fault(
			"cgroups",
			"",
			fmt.Sprintf("none of the %d running containers has a cgroup v2 below /%s", ids.Len(), cgroupRoot),
			"run this on the node itself, or give --root a folder that has the node's /sys; cgroup v1 is not read",
		)
		return 0
	}
	for _, running := range e.Report.GetContainers() {
		pod := e.View.Snapshot().Pod(types.UID(running.GetPodUid()))
		group, found := cgroups[running.GetId()]
		// One without a cgroup has just ended. In a resize, the kubelet and the host each change their part.
		// A summary does not say which container has what.
		if pod == nil || !found || pod.IsResizing() || ledger.IsSummary(pod) {
			continue
		}
		c := container{group.inner(), group, pod, running.GetName(), pod.String() + "/" + running.GetName()}
		e.checkCpuset(c)
		e.checkQuota(c)
		e.checkHugePages(c)
		e.listIntruders(c)
		compared++
	}
	return compared
}

func (e *examination) putRight() string {
	if e.Report.GetHost() == observerHost {
		return "find what else changes cpusets, such as an NRI plugin or a tuning daemon, and restart the container"
	}
	const advice = "stop whatever else changes it, such as another NRI plugin or a tuning daemon. " +
		"Then restart %s, which sets it again"
	return fmt.Sprintf(advice, cmp.Or(e.Report.GetHost(), "the host"))
}

func (e *examination) checkCpuset(c container) {
	s := e.View.Snapshot()
	limits, _ := placement.LimitsOf(s, c.pod, c.name)
	cpus, known := c.set("cpuset.cpus.effective")
	foreign := cpus.Intersect(s.Usage().CPUs).Minus(c.pod.CPUs())
	// A kubelet does not show which CPUs init containers have taken from its shared pool.
	mayBeFewer := e.Report.GetHost() == observerHost && !placement.IsExclusive(c.pod, c.name)
	switch {
	case limits.CPUs.IsEmpty() && limits.Mems.IsEmpty():
		return
	case !known:
		e.fault(
			"cpuset",
			c.subject, fmt.Sprintf("%v has no cpuset", c.cgroup), "enable the cpuset controller for the pods' cgroups",
		)
		return
	case !foreign.IsEmpty():
		owner := s.Find(func(pod *ledger.Pod) bool { return pod.CPUs().Intersects(foreign) })
		problem := fmt.Sprintf(
			"it runs on CPUs %v, and should on %v; %v belong to %v",
			cpus, limits.CPUs, foreign.Intersect(owner.CPUs()), owner,
		)
		e.fault("cpuset", c.subject, problem, e.putRight())
	case !limits.CPUs.IsEmpty() && !cpus.Equal(limits.CPUs) && !mayBeFewer:
		e.fault(
			"cpuset", c.subject, fmt.Sprintf("it runs on CPUs %v, and should on %v", cpus, limits.CPUs), e.putRight(),
		)
	}
	if mems, _ := c.set("cpuset.mems.effective"); !limits.Mems.IsEmpty() && !mems.Equal(limits.Mems) {
		problem := fmt.Sprintf("its memory comes from NUMA nodes %v, and should from %v", mems, limits.Mems)
		e.fault("memory-nodes", c.subject, problem, e.putRight())
	}
}

func (e *examination) checkQuota(c container) {
	if !placement.IsExclusive(c.pod, c.name) {
		return
	}
	const advice = "it can be throttled on its own CPUs. Find what has set the quota, and restart the pod"
	quota, isSet := c.limit("cpu.max")
	if !isSet {
		quota, isSet = c.outer.limit("cpu.max")
	}
	if isSet && e.Report.GetLiftsContainerQuotas() {
		e.fault("quota", c.subject, fmt.Sprintf("it has CPUs of its own, and a CFS quota of %d µs", quota), advice)
	}
	// A pod with pod-level resources can keep its quota for its other containers.
	if quota, isSet := c.outer.parent().limit("cpu.max"); isSet && e.Report.GetLiftsPodQuotas() && c.pod.PodLevel == nil {
		e.fault(
			"quota", c.subject, fmt.Sprintf("it has CPUs of its own, and its pod a CFS quota of %d µs", quota), advice,
		)
	}
}

// checkHugePages looks at every level, since the lowest limit counts.
func (e *examination) checkHugePages(c container) {
	declared := c.pod.Container(c.name)
	if declared == nil {
		return
	}
	for _, amount := range declared.Demand.Memory {
		size, isHuge := strings.CutPrefix(string(amount.Resource), v1.ResourceHugePagesPrefix)
		if isHuge {
			e.checkHugePageLimit(c, amount, "hugetlb."+strings.Replace(size, "i", "B", 1)+".max")
		}
	}
}

func (e *examination) checkHugePageLimit(c container, asked ledger.Amount, file string) {
	const advice = "it cannot map them all. Recreate the pod, or for a cgroup above the pod's, restart the kubelet"
	format := ledger.Shortfall{Resource: asked.Resource}.Format
	for group := c.cgroup; !group.isRoot(); group = group.parent() {
		if limit, isSet := group.limit(file); isSet && limit < asked.Quantity {
			wish := fmt.Sprintf("it asks for %s of %s", format(asked.Quantity), asked.Resource)
			allowed := fmt.Sprintf("%v/%s allows %s", group, file, format(limit))
			e.fault("huge-pages", c.subject, wish+", and "+allowed, advice)
			return
		}
	}
}
