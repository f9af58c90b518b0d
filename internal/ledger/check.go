package ledger

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/topology"
)

// Check verifies every invariant of the snapshot from first principles, and returns the first that
// is broken. It takes time in proportion to the state's size.
func (s *Snapshot) Check() error {
	var sum Usage
	for _, pool := range s.usage.Devices {
		sum.Devices = append(sum.Devices, DevicePool{Inventory: pool.Inventory})
	}
	var lastOrder uint64
	for _, pod := range s.Pods() {
		err := pod.check()
		if err == nil {
			sum, err = sum.With(pod)
		}
		if err == nil {
			err = s.allocatable.Covers(pod, sum)
		}
		if err != nil {
			return err
		}
		if pod.Order <= lastOrder || pod.Order > s.lastOrder {
			return fmt.Errorf("pod %v has the order %d, which is taken or not yet given out", pod, pod.Order)
		}
		lastOrder = pod.Order
	}
	if !s.usage.equal(sum) {
		return errors.New("the usage is not the sum of the pods' holdings")
	}
	return errors.Join(s.checkDevices(), s.checkLives(), s.checkClaims())
}

func (u Usage) equal(v Usage) bool {
	sameGroup := func(a, b MemoryGroup) bool {
		return a.Nodes.Equal(b.Nodes) && a.blocks == b.blocks && slices.Equal(a.Amounts, b.Amounts)
	}
	return u.CPUs.Equal(v.CPUs) && u.Local.equal(v.Local) && slices.EqualFunc(u.Memory, v.Memory, sameGroup) &&
		slices.EqualFunc(u.Devices, v.Devices, func(a, b DevicePool) bool { return a.Held.Equal(b.Held) })
}

type deviceKey struct {
	resource v1.ResourceName
	id       string
}

// checkDevices goes by id, and so covers the devices that no plugin lists just now.
func (s *Snapshot) checkDevices() error {
	owners := map[deviceKey]types.UID{}
	for pod := range s.pods.Values() {
		if err := s.usage.checkOffered(pod); err != nil {
			return err
		}
		for i := range pod.Containers {
			for _, key := range pod.Containers[i].deviceKeys() {
				if owner, taken := owners[key]; taken && owner != pod.UID {
					rival := s.Pod(owner)
					return fmt.Errorf("pods %v and %v both hold device %s of %s", rival, pod, key.id, key.resource)
				}
				owners[key] = pod.UID
			}
		}
	}
	return nil
}

func (u Usage) checkOffered(pod *Pod) error {
	for i := range pod.Containers {
		for _, grant := range pod.Containers[i].Devices {
			if _, offered := u.Pool(grant.Resource); !offered {
				return fmt.Errorf("pod %v holds %s, which no plugin has offered", pod, grant.Resource)
			}
		}
	}
	return nil
}

func (s *Snapshot) checkLives() error {
	passing, started := 0, 0
	var inFormat [newestFormat + 1]int
	for pod := range s.pods.Values() {
		inFormat[pod.format()]++
		if pod.Phase() == Terminating && !pod.life.mayRun() || pod.Phase() == Admitting && pod.life.mayRun() {
			return fmt.Errorf("pod %v is %v with %d containers that may run", pod, pod.Phase(), len(pod.life.runs))
		}
		if pod.isPassing() {
			if indexed, _ := s.passing.Get(pod.UID); indexed != pod {
				return fmt.Errorf("pod %v is %v, but is not indexed as passing", pod, pod.Phase())
			}
			passing++
		}
		for _, r := range pod.life.runs {
			if r.id == "" {
				continue
			}
			if owner, _ := s.owners.Get(r.id); owner != pod.UID {
				return fmt.Errorf("container %s of pod %v is indexed under %q", r.id, pod, owner)
			}
			started++
		}
	}
	if passing != s.passing.Len() || started != s.owners.Len() || inFormat != s.inFormat {
		return errors.New("an index has entries of pods or containers that are gone")
	}
	return nil
}

// check verifies what must hold of a pod on any machine.
func (p *Pod) check() error {
	if p == nil || p.UID == "" {
		return errors.New("a pod has no UID")
	}
	if p.Class != nil {
		if err := p.Class.ValidateValues(); err != nil {
			return fmt.Errorf("pod %v, its class: %w", p, err)
		}
	}
	if whole := p.PodLevel; whole != nil {
		if err := whole.check(whole.Demand); err != nil {
			return fmt.Errorf("pod %v: %w", p, err)
		}
		if !whole.CPUs.IsEmpty() && slices.ContainsFunc(p.Containers, func(c Container) bool { return !c.CPUs.Within(whole.CPUs) }) {
			return fmt.Errorf("a container of pod %v has CPUs outside the pod's", p)
		}
	}
	// Containers are in starting order, so each runs beside the sidecars and apps before it.
	var running, leaving topology.Set
	var devices sets.Set[deviceKey]
	if p.HasDevices() {
		devices = sets.New[deviceKey]()
	}
	for i := range p.Containers {
		c := &p.Containers[i]
		err := c.check(c.Demand)
		if slices.ContainsFunc(c.Outside, func(d OutsideDevice) bool { return d.Nodes.Max() >= topology.MaxNodes }) {
			err = errors.New("an outside device is on an impossible node")
		}
		if c.LocalMilliCPUs < 0 || c.LocalMilliCPUs > MaxMilliCPUs {
			err = errors.New("its request for shared CPUs is impossible")
		}
		if c.CPUs.Intersects(running) || c.CPUs.Intersects(leaving) || c.Leaving.CPUs.Intersects(running) {
			err = errors.New("its CPUs overlap those of a container beside it")
		}
		own := c.deviceKeys()
		if devices.HasAny(own...) || len(own) > 1 && sets.New(own...).Len() != len(own) {
			err = errors.New("it has a device twice, or shares one with a container beside it")
		}
		if err != nil {
			return fmt.Errorf("pod %v, container %s: %w", p, c.Name, err)
		}
		if c.Kind == App || c.Kind == Sidecar {
			running, leaving = running.Union(c.CPUs), leaving.Union(c.Leaving.CPUs)
			devices.Insert(own...)
		}
	}
	return nil
}

func (a *Assignment) deviceKeys() (keys []deviceKey) {
	for _, grant := range a.Devices {
		for _, device := range grant.Devices {
			keys = append(keys, deviceKey{grant.Resource, device.ID})
		}
	}
	return keys
}

// check verifies that each resource is given in full or not at all.
func (a *Assignment) check(d Demand) error {
	if !a.CPUs.IsEmpty() && a.CPUs.Len() != d.CPUs {
		return fmt.Errorf("it holds %d CPUs, and asks for %d", a.CPUs.Len(), d.CPUs)
	}
	if !a.Mems.IsEmpty() && len(d.Memory) == 0 {
		return errors.New("it has memory nodes, and asks for no memory")
	}
	if a.Mems.Max() >= topology.MaxNodes || !d.Memory.valid() || !a.Leaving.Memory.valid() {
		return errors.New("its memory demand is malformed")
	}
	if err := a.checkShares(d); err != nil {
		return err
	}
	for i, grant := range a.Devices {
		if len(grant.Devices) == 0 || a.Grant(grant.Resource) != &a.Devices[i] {
			return fmt.Errorf("its grant of %s is empty or repeated", grant.Resource)
		}
		if want := d.Devices.Of(grant.Resource); int64(len(grant.Devices)) != want {
			return fmt.Errorf("it holds %d of %s, and asks for %d", len(grant.Devices), grant.Resource, want)
		}
	}
	return nil
}
