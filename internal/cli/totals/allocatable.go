package totals

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/planner"
)

// The kubelet's defaults.
const (
	DefaultMaxPods        = 110
	defaultMemoryEviction = 100 << 20
)

// Allocatable returns a node's allocatable resources as far as its policies tell them. They lack the limit on pods.
// They are too large if the kubelet reserves more than the policies do, which a static policy does not allow.
func Allocatable(config planner.Config) Amounts {
	return allocatableWith(config, Amounts{
		v1.ResourceCPU:    int64(config.CPU.ReservedCount) * 1000,
		v1.ResourceMemory: defaultMemoryEviction,
	})
}

// allocatableWith takes what the kubelet keeps back. A list of reserved CPUs replaces that, and reservedMemory raises it.
func allocatableWith(config planner.Config, reserved Amounts) Amounts {
	machine := config.Machine
	if listed := config.CPU.Reserved.Intersection(machine.CPUs); !listed.IsEmpty() {
		reserved[v1.ResourceCPU] = int64(listed.Size()) * 1000
	}
	allocatable := Amounts{v1.ResourceCPU: max(int64(machine.CPUs.Size())*1000-reserved[v1.ResourceCPU], 0)}
	if machine.MissingMeminfo != "" {
		return allocatable
	}
	var memory, reservedOnNodes int64
	for _, node := range machine.Nodes {
		memory += node.Memory
		for _, pages := range node.HugePages {
			allocatable[pages.Resource()] += pages.Size * pages.Count
			memory -= pages.Size * pages.Count
		}
	}
	for _, reservation := range config.Memory.Reserved {
		reservedOnNodes += reservation.Limits.Memory().Value()
	}
	allocatable[v1.ResourceMemory] = max(memory-max(reserved[v1.ResourceMemory], reservedOnNodes), 0)
	return allocatable
}

// kubeletFields are those of a KubeletConfiguration that bear on the totals.
type kubeletFields struct {
	KubeReserved   v1.ResourceList `json:"kubeReserved"`
	SystemReserved v1.ResourceList `json:"systemReserved"`
	// EvictionHard replaces all the default thresholds, unless they are to be merged.
	EvictionHard   map[string]json.RawMessage `json:"evictionHard"`
	MergesEviction bool                       `json:"mergeDefaultEvictionSettings"`
	MaxPods        uint16                     `json:"maxPods"`
	PodsPerCore    uint16                     `json:"podsPerCore"`
}

// AllocatableUnder returns the allocatable resources that a kubelet with this configuration reports.
// The policies must be from the same configuration. An error starts with the field at fault.
func AllocatableUnder(kubeletConfig json.RawMessage, config planner.Config) (Amounts, error) {
	if err := document.CheckCase[kubeletFields](kubeletConfig); err != nil {
		return nil, err
	}
	f, err := document.Decode[kubeletFields](kubeletConfig)
	if err != nil {
		return nil, err
	}
	var capacity int64
	for _, node := range config.Machine.Nodes {
		capacity += node.Memory
	}
	eviction, err := f.memoryEviction(capacity)
	if err != nil {
		return nil, fmt.Errorf("evictionHard: memory.available: %w", err)
	}
	reserved := v1.ResourceList{v1.ResourceMemory: eviction}
	if err := addReservation(reserved, f.KubeReserved); err != nil {
		return nil, fmt.Errorf("kubeReserved: %w", err)
	}
	if err := addReservation(reserved, f.SystemReserved); err != nil {
		return nil, fmt.Errorf("systemReserved: %w", err)
	}
	allocatable := allocatableWith(config, AmountsOf(reserved))
	pods := int64(cmp.Or(f.MaxPods, DefaultMaxPods))
	if f.PodsPerCore > 0 {
		pods = min(pods, int64(f.PodsPerCore)*int64(config.Machine.CPUs.Size()))
	}
	allocatable[v1.ResourcePods] = pods
	return allocatable, nil
}

func addReservation(sum, reservation v1.ResourceList) error {
	reservable := []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage, "pid"}
	for _, name := range slices.Sorted(maps.Keys(reservation)) {
		quantity := reservation[name]
		if !slices.Contains(reservable, name) {
			return fmt.Errorf("%.100q is not one of %q", name, reservable)
		}
		if quantity.Sign() < 0 {
			return fmt.Errorf("%s is negative", name)
		}
		quantity.Add(sum[name])
		sum[name] = quantity
	}
	return nil
}

func (f kubeletFields) memoryEviction(capacity int64) (resource.Quantity, error) {
	bytes := func(amount int64) resource.Quantity { return *Quantity(v1.ResourceMemory, amount) }
	threshold, isSet := f.EvictionHard["memory.available"]
	if !isSet && (f.EvictionHard == nil || f.MergesEviction) {
		return bytes(defaultMemoryEviction), nil
	}
	text := strings.Trim(string(threshold), `"`)
	if !isSet || text == "100%" { // that turns the threshold off
		return bytes(0), nil
	}
	number, isShare := strings.CutSuffix(text, "%")
	if !isShare {
		return document.Decode[resource.Quantity](threshold)
	}
	percent, err := strconv.ParseFloat(number, 32)
	if err != nil || !(percent >= 0 && percent <= 100) {
		return bytes(0), fmt.Errorf("%.40q is not from 0%% to 100%%", text)
	}
	// The kubelet keeps the share in 32 bits.
	return bytes(int64(float64(capacity) * float64(float32(percent)/100))), nil
}
