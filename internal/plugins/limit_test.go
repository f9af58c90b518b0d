package plugins_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
)

func TestANodeTakesNoMoreResourcesThanItsViewCanHave(t *testing.T) {
	ctx := t.Context()
	config := testnode.Config(t, testnode.Small)
	seed := func(tx *ledger.Tx) []string {
		for i := range ledger.MaxResources {
			tx.SetInventory(&ledger.Inventory{Resource: v1.ResourceName(fmt.Sprint("x.io/r", i))})
		}
		return nil
	}
	store, err := ledger.Open(ctx, ledger.Config{Dir: config.StateDir, FS: config.FS, Seed: seed})
	expect.NoError(t, err)
	expect.NoError(t, store.Close())
	node := testnode.Run(t, config)
	socket := testnode.Socket(t)
	p, err := berthtest.StartPlugin(ctx, berthtest.PluginConfig{Resource: "x.io/r0", Socket: socket})
	expect.NoError(t, err)
	defer p.Stop()

	endpoint := plugin.Endpoint{Resource: "x.io/new", Socket: socket, Versions: []string{api.Version}}
	err = node.RegisterDevicePlugin(ctx, endpoint)
	expect.Equal(t, strings.Contains(fmt.Sprint(err), "limit of 1024 device resources"), true)
	endpoint.Resource = "x.io/r0"
	expect.NoError(t, node.RegisterDevicePlugin(ctx, endpoint))
	_, err = node.View().Encode()
	expect.NoError(t, err)
}
