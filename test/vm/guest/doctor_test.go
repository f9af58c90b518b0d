//go:build vm

package guest

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

// expectHealthy also makes sure that so many containers have been looked at.
func expectHealthy(t *testing.T, containers int) {
	t.Helper()
	eventually(t, func() error {
		report, err := run(t.Context(), "berth", "doctor", "-o", "json")
		return errors.Join(err, shows(report, fmt.Sprintf("\"containers\": %d,\n  \"findings\": []", containers)))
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
