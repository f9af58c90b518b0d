package plugin_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/containerd/nri/pkg/net/multiplex"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
)

// relay stands between the plugin and the runtime, and can hang up in place of the next request or reply.
type relay struct {
	cutAtRequest, cutAtReply atomic.Bool
	dials                    atomic.Int32
}

// throughRelay starts the plugin again, behind a relay.
func (r *rig) throughRelay() *relay {
	r.t.Helper()
	r.stop()
	runtimeSocket, between := r.socket, &relay{}
	r.socket = filepath.Join(r.dir, "relay.sock")
	listener, err := new(net.ListenConfig).Listen(r.t.Context(), "unix", r.socket)
	expect.NoError(r.t, err)
	r.t.Cleanup(func() { expect.NoError(r.t, listener.Close()) })
	go func() {
		for {
			plugin, err := listener.Accept()
			if err != nil {
				return
			}
			if runtime, err := new(net.Dialer).DialContext(r.t.Context(), "unix", runtimeSocket); err == nil {
				between.dials.Add(1)
				go forward(plugin, runtime, &between.cutAtReply)
				go forward(runtime, plugin, &between.cutAtRequest)
			}
		}
	}()
	r.start()
	return between
}

// forward copies NRI's frames, each of which starts with its channel and its length.
func forward(from, to net.Conn, cut *atomic.Bool) {
	defer func() { _, _ = from.Close(), to.Close() }()
	for {
		var head struct{ Channel, Length uint32 }
		if binary.Read(from, binary.BigEndian, &head) != nil || head.Channel == uint32(multiplex.PluginServiceConn) && cut.CompareAndSwap(true, false) {
			return
		}
		if binary.Write(to, binary.BigEndian, head) != nil {
			return
		}
		if _, err := io.CopyN(to, from, int64(head.Length)); err != nil {
			return
		}
	}
}

func TestAContainerWhoseReplyWasLostIsPinnedAtTheNextConnection(t *testing.T) {
	r := newRig(t)
	between := r.throughRelay()
	pod := r.sandbox(testpod.New("a", two), "api")
	between.cutAtReply.Store(true)
	expect.Equal(t, r.create(pod), "//1")
	r.await("a", "1-2/0/-1")
}

func TestARuntimeThatDiesBeforeItsFirstRequestIsDialledAgain(t *testing.T) {
	r := newRig(t)
	between := r.throughRelay()
	between.cutAtReply.Store(true)
	r.sandbox(testpod.New("n", burstable), "api")
	between.cutAtRequest.Store(true)
	expect.Eventually(t, "the third connection", func() bool { return between.dials.Load() >= 3 && r.Healthy() == nil })
}

// containerd holds the block for the whole of a graceful stop, and takes it for each creation too.
func TestTheAgentDoesNotConnectDuringALongStop(t *testing.T) {
	r := newRig(t)
	r.stop()
	r.change(func() { r.slowToStop = testpod.New("slow") })
	stop := r.nri.BlockPluginSync()
	defer stop.Unblock()
	r.launch()
	expect.Eventually(t, "the reason", func() bool { return strings.Contains(fmt.Sprint(r.Healthy()), "pod default/slow") })
	r.nri.BlockPluginSync().Unblock() // behind a plugin that has connected, this would never return

	stop.Unblock()
	r.change(func() { r.slowToStop = nil })
	r.awaitConnection()
}
