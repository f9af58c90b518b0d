package snippets

import (
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

var spec *specs.Spec

// setUp reports whether the snippet can be run.
func setUp(t *testing.T) bool {
	t.Helper()
	setUpNode(t)
	spec = &specs.Spec{}
	return true
}
