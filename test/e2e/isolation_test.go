//go:build vm

package e2e

import (
	"flag"
	"fmt"
	"testing"
)

var churn = flag.Int("churn", 0, "how many pinned pods come and go in TestIsolation, with a SIGKILL of the host after every tenth")

// TestIsolation runs on Linux 6.12. TestQuotas has the agent's defaults on 6.1.
func TestIsolation(t *testing.T) {
	for _, host := range []string{"agent", berthed} {
		for _, driver := range []string{"systemd", "cgroupfs"} {
			t.Run(host+"-"+driver, func(t *testing.T) {
				t.Parallel()
				out := outDir("isolation", host+"-"+driver)
				status := runInGuest(t, out, machine{numaNodes: 2, forIsolation: true}, "guest.test", "-test.v",
					"-test.run=^TestIsolation$", "-host="+host, "-cgroup-driver="+driver, fmt.Sprint("-churn=", *churn))
				if status != "0" {
					t.Fatalf("the guest's test failed; its logs are in %s", out)
				}
			})
		}
	}
}
