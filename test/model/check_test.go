package model_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// holdings is empty for a pod that has nothing of its own. It leaves out init containers' memory, which comes and goes.
func holdings(pod *ledger.Pod) (text string) {
	if pod == nil {
		return ""
	}
	pod = pod.Clone()
	for i := range pod.Containers {
		if c := &pod.Containers[i]; c.Kind == ledger.Init {
			c.DropMemory()
		}
	}
	for _, a := range pod.Assignments() {
		if !a.CPUs.IsEmpty() || !a.Mems.IsEmpty() {
			text += fmt.Sprintf("%v/%v ", a.CPUs, a.Mems)
		}
		for _, grant := range a.Devices {
			text += fmt.Sprint(grant.IDs())
		}
	}
	return text
}

// eventually waits until there is no problem.
func (h *history) eventually(problem func() string) {
	h.t.Helper()
	deadline := time.Now().Add(*patience)
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		text := problem()
		if text == "" {
			return
		}
		if time.Now().After(deadline) {
			h.fail(text)
		}
		time.Sleep(pause)
	}
}

func (h *history) check() {
	s := h.node.Snapshot()
	h.must(s.Check())
	for _, p := range h.pods {
		got := s.Pod(p.manifest.UID)
		if needed := !p.deleted || h.world.runs(p.manifest.UID); needed && (got == nil || holdings(got) != p.holds) {
			h.fail(fmt.Sprintf("lost grant: pod %s had %q, and has %q", p.manifest.Name, p.holds, holdings(got)))
		}
		if got != nil && !reflect.DeepEqual(got.Class, p.class) {
			h.fail(fmt.Sprintf("pod %s had the class %+v, and has %+v", p.manifest.Name, p.class, got.Class))
		}
		if got != nil {
			h.checkUnpinned(p, got)
		}
	}
	h.checkSocket()
	if h.swept {
		h.eventually(h.misplaced)
	}
}

// localCPUs returns the shared ones that a class adds to a container's own, or confines it to.
func (h *history) localCPUs(pod *ledger.Pod, own ledger.Container, cpus cpuset.CPUSet) cpuset.CPUSet {
	local := cpuset.New()
	way := classOf(pod).CPUs
	if way != class.SharedLocal && way != class.ExclusiveAndShared {
		return local
	}
	nodes := localNodes(pod, own)
	for _, node := range h.config.Machine.Nodes {
		if cpus.IsEmpty() && nodes.Has(node.ID) || !cpus.Intersection(node.CPUs).IsEmpty() {
			local = local.Union(node.CPUs)
		}
	}
	// Such nodes can never have a shared CPU.
	if !local.IsEmpty() && local.Intersection(h.node.Snapshot().Allocatable().SharedPool.CPUSet()).IsEmpty() {
		return h.node.SharedCPUs()
	}
	local = local.Intersection(h.node.SharedCPUs())
	if cpus.IsEmpty() && 1000*int64(local.Size()) < max(h.requestedOn(nodes), own.LocalMilliCPUs) {
		return h.node.SharedCPUs()
	}
	return local
}

func localNodes(pod *ledger.Pod, own ledger.Container) topology.Set {
	nodes := own.Mems
	if pod.PodLevel != nil && nodes.IsEmpty() {
		nodes = pod.PodLevel.Mems
	}
	for _, grant := range own.Devices {
		for _, device := range grant.Devices {
			nodes = nodes.Union(device.Nodes)
		}
	}
	return nodes
}

// requestedOn adds up the millicores of the shared-local containers that stay within the nodes.
func (h *history) requestedOn(nodes topology.Set) (sum int64) {
	for _, pod := range h.node.Snapshot().Pods() {
		hasOwnPool := pod.PodLevel != nil && !pod.PodLevel.CPUs.IsEmpty()
		for _, c := range pod.Containers {
			own := localNodes(pod, c)
			if !hasOwnPool && c.Kind != ledger.Init && c.CPUs.IsEmpty() && !own.IsEmpty() && own.Within(nodes) {
				sum += c.LocalMilliCPUs
			}
		}
	}
	return sum
}

// threadsInUse returns those of a container's own CPUs that it runs on.
func (h *history) threadsInUse(pod *ledger.Pod, own cpuset.CPUSet) cpuset.CPUSet {
	if classOf(pod).Threads != class.OnePerCore {
		return own
	}
	for _, core := range h.config.Machine.Cores {
		if held := core.Intersection(own).List(); len(held) > 1 {
			own = own.Difference(cpuset.New(held[1:]...))
		}
	}
	return own
}

// checkFreed follows a sweep with true lists.
func (h *history) checkFreed() {
	h.pods = slices.DeleteFunc(h.pods, func(p *pod) bool { return p.deleted && !h.world.runs(p.manifest.UID) })
	if held := h.node.Snapshot().Len(); held != len(h.pods) {
		h.fail(fmt.Sprintf("leak: the ledger has %d pods, and the host %d", held, len(h.pods)))
	}
}

// misplaced describes a container that the runtime would move, and that is not where it belongs.
func (h *history) misplaced() string {
	s, online := h.node.Snapshot(), h.config.Machine.CPUs
	for _, c := range h.world.running() {
		if c.fault != healthy {
			continue
		}
		pod := s.Pod(c.Pod)
		var own ledger.Container
		if declared := pod.Container(c.Name); declared != nil {
			own = *declared
		}
		whole := own.Assignment
		if pod.PodLevel != nil && !pod.PodLevel.CPUs.IsEmpty() {
			whole = pod.PodLevel.Assignment
		}
		if c.cpus.IsEmpty() {
			c.cpus = online
		}
		if c.mems.IsEmpty() {
			c.mems = h.config.Machine.NodeIDs().CPUSet()
		}
		local := h.localCPUs(pod, own, own.CPUs.CPUSet())
		var problem string
		switch {
		case !own.Mems.IsEmpty() && !c.mems.Equals(own.Mems.CPUSet()):
			problem = "off its memory"
		case !own.CPUs.IsEmpty() && !c.cpus.Equals(h.threadsInUse(pod, own.CPUs.CPUSet()).Union(local)):
			problem = "off its CPUs"
		case !whole.CPUs.IsEmpty() && !c.cpus.IsSubsetOf(whole.CPUs.CPUSet().Union(h.localCPUs(pod, own, whole.CPUs.CPUSet()))):
			problem = "outside its pod"
		case !whole.CPUs.IsEmpty():
		case s.Allocatable().StaticCPUs && !local.IsEmpty():
			if !c.cpus.Equals(local) {
				problem = "not on the shared CPUs of its nodes"
			}
		case s.Allocatable().StaticCPUs && !s.SharedCPUs().IsEmpty() && !c.cpus.Equals(s.SharedCPUs().CPUSet()):
			problem = "not in the shared pool"
		case !s.Allocatable().StaticCPUs && !online.Difference(h.everOffline).IsSubsetOf(c.cpus):
			problem = "confined under the policy none"
		}
		if problem != "" {
			return fmt.Sprintf("%s: container %s of %s is on %v/%v", problem, c.Name, c.Pod, c.cpus, c.mems)
		}
	}
	return ""
}

// checkStart judges what PrepareContainer has said.
func (h *history) checkStart(p *pod, name string, options berth.ContainerOptions, err error) {
	refusal, refused := errors.AsType[*berth.Refusal](err)
	if refused && refusal.Reason == ledger.ClaimsNotReady && !h.diskFull {
		h.fail("no start on a prepared claim: " + err.Error())
	}
	if refused && refusal.Reason == ledger.DevicesNotReady && refusal.Retryable && h.plugins != nil &&
		len(h.node.Snapshot().Passing()) == 0 {
		h.fail("retry for ever: " + err.Error())
	}
	// Only devices that are gone may be replaced.
	if strings.Contains(p.holds, "gpu") &&
		strings.Count(p.holds, "gpu") != strings.Count(p.holds, fmt.Sprint("gpu", h.gpuSeries, "-")) {
		p.holds = holdings(h.node.Snapshot().Pod(p.manifest.UID))
	}
	if err != nil || !options.Exclusive {
		return
	}
	own := h.node.Snapshot().Pod(p.manifest.UID).Container(name).CPUs.CPUSet()
	if p.class != nil && p.class.CPUs == class.ExclusiveAndShared {
		inUse := h.threadsInUse(h.node.Snapshot().Pod(p.manifest.UID), own)
		if !slices.Contains(options.Env, ledger.KeyValue{Key: class.ExclusiveCPUsVariable, Value: inUse.String()}) {
			h.fail(fmt.Sprintf("its own CPUs are %v, and its environment is %v", own, options.Env))
		}
		options.CPUs = own
	}
	for _, c := range h.world.running() {
		reported := slices.ContainsFunc(options.Unmoved, func(u berth.RunningContainer) bool { return u.Pod == c.Pod })
		if !reported && (c.cpus.IsEmpty() || !c.cpus.Intersection(options.CPUs).IsEmpty()) {
			h.fail(
				fmt.Sprintf(
					"not exclusive: %s of %s starts on %v, and %s of %s is on %v",
					name, p.manifest.Name, options.CPUs, c.Name, c.Pod, c.cpus,
				),
			)
		}
	}
}

// checkSocket expects every live pod with its apps' CPUs, and no CPU or device in two pods.
func (h *history) checkSocket() {
	reply, err := h.client.List(h.t.Context(), &api.ListPodResourcesRequest{})
	h.must(err)
	owners, shown := map[string]string{}, map[string]cpuset.CPUSet{}
	for _, pod := range reply.GetPodResources() {
		for _, c := range pod.GetContainers() {
			var ids []string
			var cpus []int
			for _, cpu := range c.GetCpuIds() {
				ids = append(ids, fmt.Sprint(cpu))
				cpus = append(cpus, int(cpu))
			}
			for _, devices := range c.GetDevices() {
				ids = append(ids, devices.GetDeviceIds()...)
			}
			for _, id := range ids {
				if owner, taken := owners[id]; taken && owner != pod.GetName() {
					h.fail(fmt.Sprintf("the socket shows %s in %s and in %s", id, owner, pod.GetName()))
				}
				owners[id] = pod.GetName()
			}
			shown[pod.GetName()+"/"+c.GetName()] = cpuset.New(cpus...)
		}
	}
	for _, p := range h.pods {
		held := h.node.Snapshot().Pod(p.manifest.UID)
		if p.deleted || held.IsTrackedOnly() || held.PodLevel != nil {
			continue
		}
		for _, c := range p.manifest.Spec.Containers {
			cpus, listed := shown[p.manifest.Name+"/"+c.Name]
			if !listed || !held.Container(c.Name).CPUs.CPUSet().IsSubsetOf(cpus) {
				h.fail(fmt.Sprintf("the socket shows %s of %s on %v", c.Name, p.manifest.Name, cpus))
			}
		}
	}
}
