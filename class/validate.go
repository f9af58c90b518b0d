package class

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/topology"
)

// MaxClasses is the most classes that a node may have.
const MaxClasses = 1000

// maxWakeLatency is far above that of any idle state.
const maxWakeLatency = time.Second

// Validate reports what is wrong on any node. It names the class, and the field as a file has it.
func (c Config) Validate() error {
	if len(c.Classes) > MaxClasses {
		return fmt.Errorf("%d classes are beyond the limit of %d", len(c.Classes), MaxClasses)
	}
	names := sets.New[string]()
	for i := range c.Classes {
		class := &c.Classes[i]
		if class.Name == "" {
			return fmt.Errorf("classes[%d]: name: required", i)
		}
		if names.Has(class.Name) {
			return fmt.Errorf("class %.100q is defined twice", class.Name)
		}
		names.Insert(class.Name)
		if err := cmp.Or(class.validateNames(), class.ValidateValues()); err != nil {
			return fmt.Errorf("class %.100q: %w", class.Name, err)
		}
	}
	if c.Default != "" && !names.Has(c.Default) {
		return fmt.Errorf("defaultClass: %.100q is not one of the classes %q", c.Default, sets.List(names))
	}
	return nil
}

// Check returns the first error of a host's own check, which may be nil, with the name of the class.
func (c Config) Check(check func(Class) error) error {
	if check == nil {
		return nil
	}
	for _, class := range c.Classes {
		if err := check(class); err != nil {
			return fmt.Errorf("class %q: %w", class.Name, err)
		}
	}
	return nil
}

func (c *Class) validateNames() error {
	if faults := content.IsLabelValue(c.Name); len(faults) > 0 {
		return errors.New("name: " + strings.Join(faults, "; "))
	}
	for _, namespace := range c.Namespaces {
		if len(content.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("namespaces: %.100q cannot be the name of a namespace", namespace)
		}
	}
	if _, err := metav1.LabelSelectorAsSelector(c.Selector); err != nil {
		return fmt.Errorf("selector: %w", clip.Error(err))
	}
	return nil
}

// ValidateValues checks the fields that a pod is stored with.
func (c *Class) ValidateValues() error {
	if c.CPUKind != "" && (c.CPUs == Shared || c.CPUs == SharedLocal) {
		return fmt.Errorf("cpuKind: is for exclusive CPUs, and cpus is %q", c.CPUs)
	}
	if c.AsksForQuietCPUs() && (c.CPUs == Shared || c.CPUs == SharedLocal) {
		return fmt.Errorf("%s: is for exclusive CPUs, and cpus is %q", c.quietField(), c.CPUs)
	}
	if c.AsksForPartition() && c.CPUs == ExclusiveAndShared {
		return fmt.Errorf("isolation: a partition has no shared CPUs, and cpus is %q", c.CPUs)
	}
	if latency := c.WakeLatency; latency != nil && (latency.Duration < 0 || latency.Duration > maxWakeLatency) {
		return fmt.Errorf("wakeLatency: %v is not between 0s and %v", latency.Duration, maxWakeLatency)
	}
	return cmp.Or(
		oneOf("topologyPolicy", c.TopologyPolicy, topology.PolicyNone, topology.PolicyBestEffort,
			topology.PolicyRestricted, topology.PolicySingleNUMANode, FewestNUMANodes),
		oneOf("topologyScope", c.TopologyScope, topology.ScopeContainer, topology.ScopePod),
		oneOf("cpus", c.CPUs, Exclusive, Shared, SharedLocal, ExclusiveAndShared),
		oneOf("cpuKind", c.CPUKind, topology.PerformanceCPU, topology.EfficientCPU, topology.IsolatedCPU),
		oneOf("memory", c.Memory, Pinned, Unpinned, Split),
		oneOf("devicePairing", c.DevicePairing, Preferred, Required),
		oneOf("threads", c.Threads, AllThreads, OnePerCore),
		oneOf("isolation", c.Isolation, NoIsolation, Partition, Unbalanced),
		oneOf("interrupts", c.Interrupts, SharedInterrupts, Away),
	)
}

func oneOf[T ~string](field string, value T, allowed ...T) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s: %.100q is not one of %q", field, value, slices.Clone(allowed))
}
