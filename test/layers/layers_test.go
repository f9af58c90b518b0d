// Package layers guards what may import what.
package layers

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/berth/berth"

// layers go from the top down. A package imports only those of lower layers. A name that ends in a
// slash stands for a folder, whose packages may also import each other.
var layers = [][]string{
	{"cmd/", "examples/", "test/", "internal/testing/testnode", "internal/testing/testclass"},
	{"internal/cli/", "internal/pool"},
	{"kubeletconfig", "berthconfig", "metrics", "history", "berthtest"},
	{"isolation"},
	{"."},
	{"podresources"},
	{"internal/notices", "internal/enforce", "internal/binding"},
	{"internal/plugins", "internal/claims"},
	{"devicemanager/plugin", "devicemanager/dra"},
	{"planner"},
	{"internal/commit"},
	{"internal/placement"},
	{"cpumanager", "memorymanager", "devicemanager", "internal/pairing"},
	{"internal/cpuchoice"},
	{"state/kubeletfiles"},
	{"internal/allocreply", "internal/messages"},
	{"state"},
	{"internal/ledger", "internal/wholefile", "internal/testing/faultfs", "internal/testing/testpod", "internal/testing/testslice"},
	{"checkpoint"},
	{"class", "internal/resourceslice"},
	{"topology", "api/v1"},
	{"internal/"},
}

func list(t *testing.T, args ...string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir = "../.."
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list %v: %v", args, err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func layerOf(path string) (layer int, entry string) {
	name := strings.TrimPrefix(path, module+"/")
	if path == module {
		name = "."
	}
	for layer, entries := range layers {
		for _, entry := range entries {
			if name == entry || strings.HasSuffix(entry, "/") && strings.HasPrefix(name, entry) {
				return layer, entry
			}
		}
	}
	return -1, ""
}

func TestPackagesImportOnlyLowerLayers(t *testing.T) {
	// Planning is pure: no lock, file, clock, log or network.
	pure, impure := []string{"internal/placement", "internal/pairing", "internal/cpuchoice", "cpumanager", "memorymanager", "devicemanager"}, []string{"sync", "os", "time", "net", "context", "k8s.io/klog/v2"}
	for _, line := range list(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		paths := strings.Fields(line)
		layer, entry := layerOf(paths[0])
		if layer < 0 {
			t.Errorf("%s has no layer", paths[0])
		}
		for _, imported := range paths[1:] {
			if other, otherEntry := layerOf(imported); strings.HasPrefix(imported, module) && other <= layer && otherEntry != entry {
				t.Errorf("%s imports %s, which is not below it", paths[0], imported)
			}
			if slices.Contains(pure, entry) && slices.Contains(impure, imported) {
				t.Errorf("%s is pure policy, and imports %s", paths[0], imported)
			}
		}
	}
}

func TestTheProductLinksNoTestHelpers(t *testing.T) {
	for _, path := range list(t, "-deps", "./cmd/...", "./examples/...", "./berthtest", "./metrics") {
		if strings.HasPrefix(path, module+"/internal/testing/") {
			t.Errorf("%s is for tests", path)
		}
	}
}

func TestEmbeddingStaysLight(t *testing.T) {
	modules := list(t, "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "./examples/quickstart")
	slices.Sort(modules)
	if modules = slices.Compact(modules); len(modules) > 35 || slices.Contains(modules, "k8s.io/component-base") {
		t.Errorf("the quickstart links %d modules, want at most 35, and not component-base: %v", len(modules), modules)
	}
}

func TestVendoringNeedsNothingSpecial(t *testing.T) {
	for _, line := range list(t, "-deps", "-test", "-f", "{{with .Module}}{{.Path}} {{if .Replace}}replaced{{end}} {{if $.CgoFiles}}cgo{{end}}{{end}}", "./...") {
		if fields := strings.Fields(line); len(fields) > 1 || slices.Contains(fields, "k8s.io/kubernetes") {
			t.Errorf("the root module may have no replace, no cgo and no k8s.io/kubernetes, but has: %s", line)
		}
	}
}
