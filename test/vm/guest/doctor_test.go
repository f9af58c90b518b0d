//go:build vm

package guest

import (
	"encoding/json"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

// expectHealthy also makes sure that so many containers have been looked at.
// It allows for the agent's warning that this kernel has no partitions.
func expectHealthy(t *testing.T, containers int) {
	t.Helper()
	eventually(t, func() error {
		text, err := run(t.Context(), "berth", "doctor", "-o", "json")
		var report struct {
			Containers int
			Findings   []struct{ Problem string }
		}
		failures := []error{err, json.Unmarshal(text, &report)}
		for _, finding := range report.Findings {
			failures = append(failures, shows([]byte(finding.Problem), "Linux 6.11"))
		}
		return errors.Join(errors.Join(failures...), want("the containers", report.Containers, containers))
	})
}

// doctor returns what it prints, with or without a fault.
func doctor(t *testing.T, flags ...string) []byte {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "berth", append([]string{"doctor"}, flags...)...).Output()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		expect.NoError(t, err)
	}
	return out
}

func expectFinding(t *testing.T, parts ...string) {
	t.Helper()
	eventually(t, func() error { return shows(doctor(t), parts...) })
}

// expectDoctorFinds changes a pinned container's cpuset for a moment.
func expectDoctorFinds(t *testing.T, container string) {
	t.Helper()
	file := cgroupOf(t, container) + "/cpuset.cpus"
	defer write(t, file, read(file))
	write(t, file, "0-1")
	doctor := exec.CommandContext(t.Context(), "berth", "doctor", "--patience", "1s")
	out, _ := doctor.Output() // the status says more
	t.Logf("\n%s", out)
	expect.NoError(t, want("its exit status", doctor.ProcessState.ExitCode(), 1))
	expect.NoError(
		t, shows(out, "fault: default/"+strings.Replace(container, ".", "/", 1)+": it runs on CPUs 0-1, and should on"),
	)
}
