//go:build vm

package guest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const checkout = "/root/berth"

// A page has the commands of each section of a doc, by its heading.
type page map[string]string

func readPage(name string) page {
	headingOrBlock := regexp.MustCompile("(?ms)^#+ ([^\n]+)$|^```sh\n(.*?)^```$")
	p := page{}
	var heading string
	for _, found := range headingOrBlock.FindAllStringSubmatch(read(filepath.Join(checkout, name)), -1) {
		if found[1] != "" {
			heading = found[1]
		} else {
			p[heading] += found[2]
		}
	}
	return p
}

// shell runs commands as the cluster's administrator, and returns all that they print.
func shell(t *testing.T, commands string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-e", "-o", "pipefail", "-c", commands)
	cmd.Dir = checkout
	cmd.Env = append(os.Environ(), "KUBECONFIG=/etc/kubernetes/super-admin.conf")
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func mustShell(t *testing.T, commands string) string {
	t.Helper()
	out, err := shell(t, commands)
	if err != nil {
		state, _ := shell(t, "kubectl get pods,events -A")
		t.Fatalf("%v:\n%s\n%s", err, out, state)
	}
	return out
}

// run runs a section of the page, after the one that defines its variables.
func (p page) run(t *testing.T, heading string) string {
	t.Helper()
	if p[heading] == "" {
		t.Fatalf("the page has no commands under %q", heading)
	}
	out := mustShell(t, p["Before you begin"]+p[heading])
	t.Logf("%s:\n%s", heading, out)
	return out
}
