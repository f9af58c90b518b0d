package placement

// A container can lack something when it is about to start: devices, if its pod came before the plugin or a
// device has been lost since, and memory, if it is an init container that runs again. It gets them beside all
// that the pod holds.

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/ledger"
)

// AddDevices returns a pod in which a container has all the devices that it asks for and that plugins offer.
// Those of the resource to replace, if one is named, give way unless they are healthy. It returns the pod
// itself if nothing is missing. New devices have no reply yet.
func (v View) AddDevices(pod *ledger.Pod, container string, replace v1.ResourceName) (*ledger.Pod, error) {
	planned, err := v.addDevices(pod, container, replace)
	return planned, namingClass(err, pod)
}

func (v View) addDevices(pod *ledger.Pod, container string, replace v1.ResourceName) (*ledger.Pod, error) {
	usage := v.snapshot.Usage()
	part := partNamed(pod, container)
	if part < 0 {
		return pod, nil
	}
	kept := pod.Clone()
	c := &kept.Containers[part]
	if pool, offered := usage.Pool(replace); offered && pool.Connected() && c.Grant(replace) != nil {
		grant := c.Grant(replace)
		isLost := func(d ledger.Device) bool { return !pool.IsHealthy(d.ID) }
		grant.Devices = slices.DeleteFunc(slices.Clone(grant.Devices), isLost)
	}
	if refusal := missingPlugin(pod, c, usage); refusal != nil {
		return nil, refusal
	}
	lacked := lackedDevices(c.Demand.Devices, &c.Assignment, usage)
	if len(lacked) == 0 {
		return pod, nil
	}
	if v.snapshot.Incomplete() {
		return nil, awaitsAdoption(pod)
	}
	s := v.newSolver()
	result := s.solve(goal{purpose: addition, pod: kept, wants: wantsOnly(part, wantDevices)}, v.othersThan(pod))
	if !result.placed {
		refusal := s.refuse(v, result)
		// A plugin that has just started may have yet to find its devices.
		if pool, offered := usage.Pool(refusal.Resource); offered && replace == "" && pool.Healthy.IsEmpty() {
			refusal.Retryable = true
		}
		return nil, refusal
	}
	for _, amount := range lacked {
		grant := result.planned.Containers[part].Grant(amount.Resource)
		grant.BootID = ledger.UnknownBoot
	}
	return result.planned, nil
}

// LacksInitMemory reports whether a container is an init container that has given its memory back.
func LacksInitMemory(pod *ledger.Pod, container string) bool {
	part := partNamed(pod, container)
	return part >= 0 && part.isInit(pod) && part.lacks(pod, wantMemory) && len(pod.Memory()) > 0
}

// AddInitMemory returns a pod in which an init container has memory again.
// If there is no room, it returns the pod itself.
func (v View) AddInitMemory(pod *ledger.Pod, container string) *ledger.Pod {
	if v.snapshot.Incomplete() || !LacksInitMemory(pod, container) {
		return pod
	}
	g := goal{purpose: addition, pod: pod, wants: wantsOnly(partNamed(pod, container), wantMemory)}
	result := v.newSolver().solve(g, v.othersThan(pod))
	if result.placed && !LacksInitMemory(result.planned, container) {
		return result.planned
	}
	return pod
}

// partNamed returns a negative part if the pod has no such container.
func partNamed(pod *ledger.Pod, container string) part {
	return part(slices.IndexFunc(pod.Containers, func(c ledger.Container) bool { return c.Name == container }))
}
