package snippets

import (
	"testing"

	"k8s.io/kubernetes/cmd/kubelet/app/options"
	"k8s.io/kubernetes/pkg/kubelet"
)

var (
	kubeDeps *kubelet.Dependencies
	s        *options.KubeletServer
	err      error
)

// setUp reports whether the snippet can be run. The adapter takes over the machine's cgroups, so it is only built.
func setUp(*testing.T) bool { return false }
