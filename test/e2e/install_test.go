//go:build vm

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

func TestInstall(t *testing.T) { bootCluster(t, "install", "TestInstall", "TestInstallAfterReboot") }

func TestGPUs(t *testing.T) { bootCluster(t, "gpus", "TestGPUs") }

func TestMigration(t *testing.T) { bootCluster(t, "migration", "TestMigration") }

// bootCluster boots one disk once for each of the guest's tests.
func bootCluster(t *testing.T, name string, tests ...string) {
	t.Helper()
	disk := filepath.Join(*tools, "e2e", name+"-used.img")
	expect.NoError(t, exec.CommandContext(t.Context(), "cp", "--sparse=always", filepath.Join(*tools, "e2e", "install.img"), disk).Run())
	for _, test := range tests {
		out := outDir(name, test)
		status := runInGuest(t, out, machine{numaNodes: 2, disk: disk}, "guest.test", "-test.v", "-test.run=^"+test+"$")
		output, _ := os.ReadFile(filepath.Join(out, "output.log"))
		t.Logf("%s", output)
		if status != "0" {
			t.Fatalf("the guest's test failed; its logs are in %s", out)
		}
	}
}
