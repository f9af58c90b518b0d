package adapter

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth/internal/pool"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/internal/wholefile"
)

func TestARunningPodFollowsThePoolThatThePublisherDelivers(t *testing.T) {
	r, book := newQuotaRig(t, "static")
	id := r.start(testpod.New("a", "cpu=3 memory=1Gi"), noQuota)
	file := filepath.Join(r.dir, pool.Delivered)
	expect.NoError(t, wholefile.Write(file, []byte(`{"policies": {"reservedSystemCPUs": "0-1,4-5"}}`)))
	r.awaitPlace(id, "0-7", 300_000)
	book.await("a", 300_000)
	expect.Mentions(t, errors.New(<-r.events.Events), "Warning BerthUnpinned default/a")

	expect.NoError(t, wholefile.Write(file, []byte(`{"policies": {"cpuManagerPolicy": "statik"}}`)))
	r.restart(func() {})
	expect.Equal(t, r.node.Config().CPU.Reserved.String(), "0-1,4-5")

	expect.NoError(t, os.Remove(file))
	r.awaitPlace(id, "1-3", noQuota)
	book.await("a", noQuota)
}
