//go:build vm

package e2e

import "testing"

// TestQuotas runs the agent beside a stock kubelet. It is here because only this guest has systemd.
func TestQuotas(t *testing.T) {
	for _, driver := range []string{"systemd", "cgroupfs"} {
		t.Run(driver, func(t *testing.T) {
			if testing.Short() && driver == "cgroupfs" {
				t.Skip("TestAgent in test/vm has this driver too")
			}
			t.Parallel()
			out := outDir("quotas", driver)
			status := runInGuest(t, out, machine{numaNodes: 2, realTime: true},
				"guest.test", "-test.v", "-test.run=^TestQuotas$", "-cgroup-driver="+driver)
			if status != "0" {
				t.Fatalf("the guest's test failed; its logs are in %s", out)
			}
		})
	}
}
