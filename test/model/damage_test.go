package model_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
)

const ledgerFile = "state/ledger.jsonl"

// damageLedger loses records, mostly after an edit of the classes, and has the node adopt what the host runs.
func (h *history) damageLedger() {
	h.settle()
	if !h.oneIn(4) {
		h.changeClasses()
	}
	h.restartSettled() // the file now has one record for each pod
	h.check()
	before, containers := h.node.Snapshot(), h.world.running()
	running := h.runningPods(before, containers)
	h.stop()
	h.spoilLedgerFile()

	h.config.RunningPods = func(context.Context) ([]berth.RunningPod, error) { return running, nil }
	h.open()
	h.config.RunningPods = nil
	h.note("  ", fmt.Sprintf("%q %v", h.node.Report().Damage, h.node.Report().Displaced))
	if h.node.Report().Damage == nil {
		h.fail("the damage is not reported")
	}
	h.plug()
	h.followAdoption()
	h.sweepWhile(nil)
	for _, c := range containers {
		h.checkAdopted(c, containers, before.Pod(c.Pod))
	}
	// A small shared pool can look like a container's own CPUs, until the sweep shows who else runs there.
	for _, p := range h.pods {
		p.holds = holdings(h.node.Snapshot().Pod(p.manifest.UID))
	}
}

// spoilLedgerFile overwrites the whole file, or a byte of one record.
func (h *history) spoilLedgerFile() {
	data, err := h.disk.ReadFile(ledgerFile)
	h.must(err)
	// The last line is the seal, which Close has added.
	lines := bytes.SplitAfter(bytes.TrimRight(data, "\x00\n"), []byte("\n"))
	if len(lines) < 3 || h.oneIn(2) {
		h.note("overwrite the ledger")
		data = []byte("damaged\n")
	} else {
		line := lines[1+h.IntN(len(lines)-2)]
		h.note("damage the record", string(line[:min(len(line), 100)]))
		line[len(line)/2] ^= 1
	}
	file, err := h.disk.Create(ledgerFile)
	h.must(err)
	_, err = file.WriteAt(data, 0)
	h.must(errors.Join(err, file.Sync(), file.Close()))
}

// runningPods is the host's answer. It has the containers' real cpusets. The devices and the pod's own cgroup
// are as the host was told.
func (h *history) runningPods(told *ledger.Snapshot, containers []container) (pods []berth.RunningPod) {
	for _, p := range h.pods {
		held := told.Pod(p.manifest.UID)
		if held.IsTrackedOnly() || !h.world.runs(held.UID) {
			continue
		}
		grant := planner.GrantOf(told, held)
		running := berth.RunningPod{Pod: p.manifest}
		if whole := grant.PodLevel(); held.PodLevel != nil {
			running.Containers = append(running.Containers, berth.Place{CPUs: whole.CPUs, Mems: whole.Mems})
		}
		for _, c := range containers {
			if c.Pod == held.UID {
				place := berth.Place{Container: c.Name, CPUs: c.cpus, Mems: c.mems, Devices: grant.Container(c.Name).Devices}
				running.Containers = append(running.Containers, place)
				h.note("   runs:", held.Name, fmt.Sprint(place))
			}
		}
		pods = append(pods, running)
	}
	return pods
}

// checkAdopted expects a running container to keep the CPUs and the memory nodes that it had to itself,
// whatever its class says today.
func (h *history) checkAdopted(c container, containers []container, was *ledger.Pod) {
	if was.IsTrackedOnly() {
		return
	}
	now := h.node.Snapshot().Pod(c.Pod)
	if now == nil || now.IsTrackedOnly() {
		h.fail(fmt.Sprintf("adoption has left out pod %s", was.Name))
	}
	hadCPUs, hadMems := h.pinnedPlace(was, c.Name)
	hasCPUs, hasMems := h.pinnedPlace(now, c.Name)
	if !hadCPUs.IsEmpty() && !hasCPUs.Equals(hadCPUs) && h.showsOwnCPUs(c, containers, was, now) {
		h.fail(fmt.Sprintf("adoption took CPUs: %s of %s had {%v}, and has {%v}", c.Name, was.Name, hadCPUs, hasCPUs))
	}
	// Pinned to all nodes is the same cpuset as not pinned. So it may end unpinned, or be pinned as another class says.
	looksUnpinned := hadMems.Equals(h.config.Machine.NodeIDs().CPUSet())
	isExcused := looksUnpinned && (hasMems.IsEmpty() || !reflect.DeepEqual(was.Class, now.Class))
	if !hadMems.IsEmpty() && !hasMems.Equals(hadMems) && !isExcused {
		h.fail(fmt.Sprintf("adoption took memory: %s of %s had {%v}, and has {%v}", c.Name, was.Name, hadMems, hasMems))
	}
}

// showsOwnCPUs reports whether the host's answer shows which CPUs a container has to itself. If its cpuset has
// shared CPUs too, its class must still say so, and each of those must be reserved or have another container on it.
func (h *history) showsOwnCPUs(c container, containers []container, was, now *ledger.Pod) bool {
	if classOf(was).CPUs != class.ExclusiveAndShared {
		return true
	}
	own := was.Container(c.Name).CPUs.CPUSet()
	alone := c.cpus.Difference(h.config.CPU.Reserved)
	for _, other := range containers {
		if other.ID != c.ID && !h.isInit(other) {
			alone = alone.Difference(other.cpus)
		}
	}
	return classOf(now).CPUs == class.ExclusiveAndShared && (own.IsEmpty() || alone.Equals(own) && !h.isInit(c))
}

func (h *history) isInit(c container) bool {
	declared := h.node.Snapshot().Pod(c.Pod).Container(c.Name)
	return declared != nil && declared.Kind == ledger.Init
}

// pinnedPlace returns a container's own CPUs and memory nodes, or else its pod's.
func (h *history) pinnedPlace(pod *ledger.Pod, container string) (cpus, mems cpuset.CPUSet) {
	own, whole := pod.Container(container), cmp.Or(pod.PodLevel, &ledger.PodLevel{})
	cpus, mems = own.CPUs.CPUSet(), own.Mems.CPUSet()
	if cpus.IsEmpty() {
		cpus = whole.CPUs.CPUSet()
	}
	if mems.IsEmpty() {
		mems = whole.Mems.CPUSet()
	}
	return cpus, mems
}

// followAdoption accepts the classes that the pods have now. The host deletes the pods that must be created anew:
// a lost pod that did not run, and one whose devices or claims may be lost.
func (h *history) followAdoption() {
	for _, p := range h.pods {
		held := h.node.Snapshot().Pod(p.manifest.UID)
		if held == nil && h.world.runs(p.manifest.UID) {
			h.trackAgain(p.manifest)
			held = h.node.Snapshot().Pod(p.manifest.UID)
		}
		if held != nil {
			p.class = held.Class
			h.note("   adopted", held.Name, classOf(held).Name, holdings(held))
		}
		if held == nil || held.Partial || len(p.manifest.Spec.ResourceClaims) > 0 {
			h.delete(p)
		}
	}
	h.pods = slices.DeleteFunc(h.pods, func(p *pod) bool { return h.node.Snapshot().Pod(p.manifest.UID) == nil })
}
