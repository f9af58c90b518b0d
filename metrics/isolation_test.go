package metrics_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/isolation"
	"github.com/berth/berth/metrics"
)

func TestASettingThatDoesNotHoldIsCounted(t *testing.T) {
	// The node has no partitions, and the wake latency of CPU 1 cannot be read.
	root := t.TempDir()
	const cpu, latency = "sys/devices/system/cpu/cpu", "/power/pm_qos_resume_latency_us"
	expect.NoError(t, os.MkdirAll(filepath.Join(root, cpu+"0/power"), 0o750))
	expect.NoError(t, os.WriteFile(filepath.Join(root, cpu+"0"+latency), []byte("0"), 0o600))
	expect.NoError(t, os.MkdirAll(filepath.Join(root, cpu+"1"+latency), 0o750))

	config := testnode.SmallConfig(t)
	config.Classes = testclass.Parse(t, "{name: awake, wakeLatency: 0s}")
	node := testnode.Open(t, config)
	node.MustAdmitAs("awake", "a", "cpu=2 memory=1Gi")
	reconciler := isolation.New(isolation.Config{
		RunDir:              t.TempDir(),
		CgroupOf:            func(berth.RunningContainer) string { return "" },
		PartitionsByDefault: true,
		Root:                root,
		CgroupRoot:          t.TempDir(),
	})
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() { reconciler.Run(ctx, node); close(stopped) }()
	expect.Eventually(t, "a round", func() bool { return reconciler.Status().Failures != nil })
	stop()
	<-stopped

	_, samples, _ := strings.Cut(scrape(t, metrics.NewIsolationCollector(reconciler)), " gauge\n")
	expect.Equal(t, samples, `berth_isolation_failures{field="interrupts",lasting="false"} 0
berth_isolation_failures{field="isolation",lasting="false"} 0
berth_isolation_failures{field="isolation",lasting="true"} 1
berth_isolation_failures{field="wakeLatency",lasting="false"} 1
`)
}
