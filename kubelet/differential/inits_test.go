package differential

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/state"
)

var memoryTypes = []v1.ResourceName{v1.ResourceMemory, "hugepages-1Gi"}

// judgeWithInits is for a pod with plain init containers that both have admitted. Their places may differ,
// since the kubelet places those first, and Berth last.
func (tr *trial) judgeWithInits() string {
	tr.compareSizes()
	// Berth does not give up a container's alignment in order to hold less.
	if tr.preferred || tr.config.TopologyManagerPolicy != "best-effort" {
		tr.compareAlignment()
		tr.noWorse("CPUs held", allCPUs(tr.ours).Size(), allCPUs(tr.theirs).Size())
		tr.noWorse("devices held", countDevices(tr.ours), countDevices(tr.theirs))
		tr.compareMemory("memory held at admission")
	}
	tr.kubelet.Run(tr.pod)
	tr.run(tr.pod)
	tr.compareMemory("memory held once the pod runs")
	return "no worse, with init containers"
}

// compareSizes checks that each container has all that the kubelet gave it.
func (tr *trial) compareSizes() {
	for i, ours := range tr.ours {
		theirs := tr.theirs[i]
		sameCPUs := ours.CPUs.Size() == theirs.CPUs.Size()
		sameDevices := len(ours.Devices[gpu]) == len(theirs.Devices[gpu])
		if !sameCPUs || !sameDevices || ours.Mems.IsEmpty() != theirs.Mems.IsEmpty() {
			tr.fail("%s gets other amounts", ours.Container)
		}
	}
}

// compareAlignment lets a container be on more nodes than the kubelet's only if it is an init container
// that reuses the place of another.
func (tr *trial) compareAlignment() {
	if tr.config.TopologyManagerPolicy == "none" {
		return
	}
	pod := tr.node.Snapshot().Pod(tr.pod.UID)
	for i, ours := range tr.ours {
		hostsIt := func(c state.Container) bool { return c.Name != ours.Container && c.Nodes.CPUSet().Equals(ours.Nodes) }
		takesTurns := pod.Containers[i].Kind == state.Init && slices.ContainsFunc(pod.Containers, hostsIt)
		switch {
		case takesTurns:
		case tr.has(alignBySocket):
			tr.hasFewerSockets(ours, tr.theirs[i])
		default:
			tr.noWorse("the width of "+ours.Container, tr.ourWidth(ours), max(tr.width(tr.theirs[i]), tr.theirs[i].Nodes.Size()))
		}
		if !ours.Nodes.IsEmpty() && !tr.isWithinItsNodes(ours) {
			tr.fail("%s is not within its nodes %v", ours.Container, ours.Nodes)
		}
	}
}

func (tr *trial) isWithinItsNodes(place berth.Place) bool {
	for _, node := range tr.berth.Machine.Nodes {
		hasCPUs := !node.CPUs.Intersection(place.CPUs).IsEmpty() && !tr.has(alignBySocket)
		if (hasCPUs || place.Mems.Contains(node.ID)) && !place.Nodes.Contains(node.ID) {
			return false
		}
	}
	pool, _ := tr.before.Usage().Pool(gpu)
	return !slices.ContainsFunc(place.Devices[gpu], func(id string) bool {
		at, _ := pool.Position(id)
		nodes := pool.Devices[at].Nodes.CPUSet()
		return !nodes.IsEmpty() && nodes.Intersection(place.Nodes).IsEmpty()
	})
}

// compareMemory goes by the whole node, on which the two held the same before.
func (tr *trial) compareMemory(measure string) {
	for _, resource := range memoryTypes {
		var ours int64
		for _, group := range tr.node.Snapshot().Usage().Memory {
			ours += group.Amounts.Of(resource)
		}
		tr.noWorse(measure+", in MiB of "+string(resource), int(ours>>20), int(tr.kubelet.PinnedBytes(resource)>>20))
	}
}

func countDevices(places []berth.Place) int {
	ids := sets.New[string]()
	for _, place := range places {
		ids.Insert(place.Devices[gpu]...)
	}
	return ids.Len()
}

// run starts the last container of a pod that Berth has admitted, which ends its init containers.
// It stops that again, so that a release frees the pod at once, and the shared pool may run out.
func (p *pair) run(pod *v1.Pod) {
	last := pod.Spec.Containers[len(pod.Spec.Containers)-1].Name
	expect.NoError(p.t, p.node.ContainerStarted(p.t.Context(), pod.UID, last, pod.Name))
	expect.NoError(p.t, p.node.ContainerStopped(p.t.Context(), pod.Name))
}
