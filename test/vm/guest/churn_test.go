//go:build vm

package guest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/topology"
)

// acknowledged is on the host's disk as soon as it is written, so it outlives the guest.
const acknowledged = "/out/acknowledged"

// recoverNode opens the ledger on the disk that the cuts hit, and returns the pods that it has to hold.
func recoverNode(t *testing.T) (node *berth.Node, held map[types.UID]string, lines int) {
	t.Helper()
	config, err := kubeletconfig.Parse([]byte(read("/etc/kubernetes/static/policies.conf") + "\nreservedSystemCPUs: 0-1"))
	expect.NoError(t, err)
	config.StateDir = "/data/state"
	config.Machine, err = topology.Discover(os.DirFS("/"))
	expect.NoError(t, err)
	node, err = berth.Open(t.Context(), config)
	expect.NoError(t, err)
	expect.NoError(t, errors.Join(node.Snapshot().Check(), want("damage", fmt.Sprint(node.Report().Damage), "[]")))

	held = map[types.UID]string{}
	for line := range strings.Lines(read(acknowledged)) {
		if words := strings.Fields(line); words[0] == "granted" {
			held[types.UID(words[1])] = words[2]
		} else {
			delete(held, types.UID(words[1]))
		}
		lines++
	}
	for uid, cpus := range held {
		if pod := node.Snapshot().Pod(uid); pod == nil || pod.CPUs().String() != cpus {
			t.Fatalf("pod %s has lost its CPUs %s: %+v", uid, cpus, pod)
		}
	}
	return node, held, lines
}

func TestNothingAcknowledgedIsLost(t *testing.T) {
	_, held, _ := recoverNode(t)
	expect.NoError(t, want("some grants were at stake", len(held) > 0, true))
}

// TestChurn runs until the power is cut.
func TestChurn(t *testing.T) {
	node, held, serial := recoverNode(t)
	expect.NoError(t, node.RemoveStaleState(t.Context(), heldPods(held)))
	log, err := os.OpenFile(acknowledged, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	expect.NoError(t, err)
	for ; ; serial++ {
		pod := testpod.New(fmt.Sprint("p", serial+1), fmt.Sprintf("cpu=%d memory=16Mi", 1+serial%2))
		grant, err := node.Admit(t.Context(), pod)
		expect.NoError(t, err)
		held[pod.UID] = grant.Container("c0").CPUs.String()
		_, err = fmt.Fprintln(log, "granted", pod.UID, held[pod.UID])
		expect.NoError(t, err)
		for uid := range held {
			if len(held) > 5 {
				delete(held, uid)
				_, err = fmt.Fprintln(log, "releasing", uid)
				expect.NoError(t, errors.Join(err, node.Release(t.Context(), uid)))
			}
		}
	}
}

type heldPods map[types.UID]string

func (h heldPods) ActivePods(context.Context) ([]types.UID, error) {
	return slices.Collect(maps.Keys(h)), nil
}

func (heldPods) RunningContainers(context.Context) ([]berth.RunningContainer, error) { return nil, nil }
