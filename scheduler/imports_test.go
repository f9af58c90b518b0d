package scheduler

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

// Others build the plugin into schedulers of their own, at their own version of Kubernetes.
func TestThePluginDoesNotImportKubernetes(t *testing.T) {
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	expect.NoError(t, err)
	expect.Equal(t, strings.Contains(string(packages), "k8s.io/kube-scheduler/framework"), true)
	expect.Equal(t, strings.Contains(string(packages), "k8s.io/kubernetes/"), false)
}
