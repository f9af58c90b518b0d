package isolation

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	berthv1 "github.com/berth/berth/api/v1"
)

// Field is the name of a class's field.
type Field string

// The fields that this package serves.
const (
	Isolation   Field = "isolation"
	Interrupts  Field = "interrupts"
	WakeLatency Field = "wakeLatency"
)

// Status is what a round of the reconciler has found.
type Status struct {
	Failures []Failure
}

// A Failure is a setting that does not hold, or that could not be given its first value back.
type Failure struct {
	Field Field
	// Pod is namespace/name. It is empty for a setting that no pod needs any more.
	Pod string
	Err error

	uid types.UID
	// containerID is empty if the setting is for the whole pod.
	containerID string
	// isDefault is set if no class has asked for the setting by name.
	isDefault bool
}

// A lastingError comes from the kernel or the hardware, so that trying again is of no use.
type lastingError struct{ error }

func (e lastingError) Unwrap() error { return e.error }

// IsLasting reports whether the node cannot do this at all, as with an old kernel or an interrupt that cannot be moved.
func (f Failure) IsLasting() bool {
	_, isLasting := errors.AsType[lastingError](f.Err)
	return isLasting
}

func (f Failure) error() error { return fmt.Errorf("%s: %w", f.Field, f.Err) }

func (s *Status) mayMend() bool {
	return slices.ContainsFunc(s.Failures, func(f Failure) bool { return !f.IsLasting() })
}

func (s *Status) obstacleTo(c berth.RunningContainer) error {
	for _, f := range s.Failures {
		concerns := f.uid == c.Pod && (f.containerID == "" || f.containerID == c.ID)
		if concerns && !f.isDefault && !f.IsLasting() {
			return f.error()
		}
	}
	return nil
}

func (s *Status) err() error {
	var all []error
	for _, f := range s.Failures {
		all = append(all, f.error())
	}
	return errors.Join(all...)
}

// Findings are for a host's report to berth doctor.
func (s Status) Findings() (findings []*berthv1.Finding) {
	for _, f := range s.Failures {
		finding := &berthv1.Finding{
			Kind:    string(f.Field),
			Fault:   !f.IsLasting(),
			Subject: f.Pod,
			Problem: fmt.Sprintf("%s does not hold: %v", f.Field, f.Err),
			Advice:  f.advice(),
		}
		if f.Pod == "" && !f.isDefault {
			finding.Problem = fmt.Sprintf("a setting for %s cannot be given its first value back: %v", f.Field, f.Err)
		}
		findings = append(findings, finding)
	}
	return findings
}

func (f Failure) advice() string {
	switch {
	case errors.Is(f.Err, errNoAccess):
		return "give the pool a class with interrupts: away until this finding has gone, or reboot the node"
	case errors.Is(f.Err, errPartlyIsolated):
		return "give the pod a class with cpuKind: isolated, or with isolation: unbalanced"
	case errors.Is(f.Err, errNoCgroup), errors.Is(f.Err, errOwnPool):
		return "host processes can run on its CPUs. To accept that, give the pod a class with isolation: none"
	case !f.IsLasting():
		return "Berth keeps trying. Find what else writes that setting, such as a tuning daemon or another NRI plugin"
	case f.Field == Isolation:
		return "until then, host processes can run on exclusive CPUs, and so can a Guaranteed pod that starts while Berth is away"
	case f.Field == Interrupts:
		return "the kernel keeps a device's managed interrupts off the CPUs in the boot argument isolcpus=managed_irq,CPUS"
	default:
		return "limit the idle states with a boot argument, such as idle=poll"
	}
}
