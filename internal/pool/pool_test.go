package pool_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/internal/pool"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/wholefile"
)

const (
	own          = "reserved 0, best-effort, memory None, 0 classes, hints false"
	strict       = `{"policies": {"topologyManagerPolicy": "restricted"}, "classes": [{"name": "a"}], "followHints": true}`
	asStrict     = "reserved 0, restricted, memory None, 1 classes, hints true"
	withoutHints = "reserved 0, restricted, memory None, 1 classes, hints false"
	pinMemory    = `"memoryManagerPolicy": "Static", "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}]`
)

type host struct {
	*testnode.Rig
	t        *testing.T
	source   pool.Source
	stateDir string
	// classFile is the host's own, if it has one.
	classFile string
}

func newHost(t *testing.T, isDelivered bool) *host {
	t.Parallel()
	policies := &v1beta1.KubeletConfiguration{
		CPUManagerPolicy: "static", ReservedSystemCPUs: "0", MemoryManagerPolicy: "None", TopologyManagerPolicy: "best-effort",
		CPUManagerPolicyOptions: map[string]string{"full-pcpus-only": "true"},
	}
	return &host{t: t, stateDir: t.TempDir(), source: pool.Source{
		Own:         func() *v1beta1.KubeletConfiguration { return policies },
		File:        filepath.Join(t.TempDir(), "pool.json"),
		IsDelivered: isDelivered,
	}}
}

func (h *host) write(text string) { expect.NoError(h.t, wholefile.Write(h.source.File, []byte(text))) }

func (h *host) start() error {
	if h.Rig != nil {
		h.Stop()
	}
	config := berth.Config{Machine: testnode.SmallConfig(h.t).Machine, StateDir: h.stateDir}
	expect.NoError(h.t, berthconfig.Follow(&config, h.classFile))
	err := pool.Follow(h.t.Context(), &config, h.source)
	if err == nil {
		h.Rig = testnode.Open(h.t, config)
	}
	return err
}

func (h *host) inForce() string {
	c := h.Config()
	return fmt.Sprintf("reserved %v, %s, memory %s, %d classes, hints %v",
		c.CPU.Reserved, c.Alignment.Policy, c.Memory.Policy, len(c.Classes.Classes), c.FollowHints)
}

func (h *host) await(policies string) {
	h.t.Helper()
	expect.Eventually(h.t, policies, func() bool { return h.inForce() == policies && h.ReloadError() == nil })
}

func (h *host) awaitError(part string) {
	h.t.Helper()
	expect.Eventually(h.t, part, func() bool { return strings.Contains(fmt.Sprint(h.ReloadError()), part) })
}

func TestAPoolReplacesOnlyTheFieldsThatItSets(t *testing.T) {
	h := newHost(t, false)
	h.write(strict)
	expect.NoError(t, h.start())
	expect.Equal(t, h.inForce(), asStrict)
	h.write("{}")
	h.await(own)
}

func TestPoliciesAndClassesThatNeedEachOtherChangeTogether(t *testing.T) {
	h := newHost(t, false)
	h.write(`{"classes": [{"name": "a", "cpus": "shared-local"}]}`)
	expect.NoError(t, h.start())
	h.write(`{"policies": {"cpuManagerPolicy": "none", "cpuManagerPolicyOptions": {}, ` + pinMemory + `}, "classes": [{"name": "a", "memory": "split"}]}`)
	h.await("reserved 0, best-effort, memory Static, 1 classes, hints false")
}

func TestABadPoolChangesOnlyTheHintsEvenAcrossARestart(t *testing.T) {
	for cause, text := range map[string]string{
		"reservedMemory":                       `{"policies": {"memoryManagerPolicy": "Static"}}`,
		`unknown field "policies.cpuManagerP"`: `{"policies": {"cpuManagerP": "none"}}`,
		`class "b": memory`:                    `{"policies": {"reservedSystemCPUs": "1"}, "classes": [{"name": "b", "memory": "split"}]}`,
		"node 0":                               `{"policies": {` + strings.Replace(pinMemory, "1Gi", "1Ti", 1) + `}}`,
		"is empty":                             "",
	} {
		t.Run(cause, func(t *testing.T) {
			h := newHost(t, false)
			h.write(text)
			expect.Mentions(t, h.start(), cause)

			h.write("{}")
			expect.NoError(t, h.start())
			h.write(strict)
			h.await(asStrict)
			h.write(text)
			h.awaitError(cause)
			expect.Equal(t, h.inForce(), withoutHints)

			expect.NoError(t, h.start())
			expect.Equal(t, h.inForce(), withoutHints)
			h.awaitError(cause)
			h.write("{}")
			h.await(own)
		})
	}
}

func TestAKubeletStartsWithoutAPoolOrWithABadOne(t *testing.T) {
	h := newHost(t, true)
	expect.NoError(t, h.start())
	h.write(strict)
	h.await(asStrict)
	expect.NoError(t, os.Remove(h.source.File))
	h.await(own)

	h.write("{")
	expect.NoError(t, h.start())
	expect.Equal(t, h.inForce(), own)
}

func TestAPoolsClassesReplaceTheHostsOwn(t *testing.T) {
	h := newHost(t, true)
	h.classFile = filepath.Join(t.TempDir(), "classes.yaml")
	expect.NoError(t, os.WriteFile(h.classFile, []byte("classes: [{name: x}, {name: z}]"), 0o600))
	h.write(strict)
	expect.NoError(t, h.start())
	expect.Equal(t, h.inForce(), asStrict)
	h.write("{}")
	h.await(strings.Replace(own, "0 classes", "2 classes", 1))
}

func TestHintsEndWhenNoPublisherRenewsThem(t *testing.T) {
	h := newHost(t, true)
	h.write(strict)
	expect.NoError(t, h.start())
	expect.NoError(t, os.Chtimes(h.source.File, time.Time{}, time.Now().Add(-time.Hour)))
	h.await(withoutHints)

	from := filepath.Join(t.TempDir(), "pool.json")
	expect.NoError(t, os.WriteFile(from, []byte(strict), 0o600))
	ended, end := context.WithCancel(t.Context())
	end()
	expect.NoError(t, pool.Deliver(ended, from, h.source.File))
	h.await(asStrict)
}
