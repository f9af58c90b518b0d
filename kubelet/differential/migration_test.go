package differential

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/kubelet/internal/upstream"
	"github.com/berth/berth/state"
	"github.com/berth/berth/state/kubeletfiles"
)

// Berth fills a node, the kubelet takes it over from Berth's files and removes a pod, and a new Berth
// node takes it back from the kubelet's.
func TestMigratesToTheKubeletAndBack(t *testing.T) {
	migrated := 0
	for seed := *firstSeed; seed < *firstSeed+max(*sequences/4, 1); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			d := dice{rand.New(rand.NewPCG(uint64(seed), 1))}
			p := prepare(t, d.setting())
			if p.devices != nil {
				p.startPlugin()
			}
			p.open()
			t.Cleanup(p.close)
			held := map[*v1.Pod][]berth.Place{}
			for i := range 12 {
				pod := testpod.New(fmt.Sprint("ours", i), d.pod(p.setting)...)
				if grant, err := p.node.Admit(t.Context(), pod); err == nil {
					p.pods, held[pod] = append(p.pods, pod), append(grant.Containers(), grant.PodLevel())
				}
			}

			// A kubelet cannot start with an empty shared pool, on its own files either.
			for p.node.SharedCPUs().IsEmpty() {
				delete(held, p.pods[0])
				p.remove(p.pods[0])
			}

			dirs := kubeletfiles.Dirs{
				Root:          filepath.Join(p.berth.StateDir, "exported"),
				DevicePlugins: upstream.PluginDir,
			}
			expect.NoError(t, kubeletfiles.Export(p.node.Snapshot(), dirs))
			p.startKubelet(dirs.Root)
			for pod, want := range held {
				places, _ := p.kubelet.Places(
					pod,
				)
				if describe(
					append(places, p.kubelet.PodLevel(pod))...) != describe(
					want...) {
					t.Fatalf(
						"the kubelet has %s for %s\n%v",
						describe(append(places, p.kubelet.PodLevel(pod))...), describe(want...), p.setting,
					)
				}
			}
			// Removing a pod has the kubelet write the files in its own hand.
			if len(p.pods) > 0 {
				delete(held, p.pods[0])
				p.remove(p.pods[0])
			}
			if got, want := p.kubelet.SharedCPUs(), p.node.SharedCPUs(); p.config.CPUManagerPolicy == "static" &&
				!got.Equals(want) {
				t.Fatalf("the kubelet's shared pool is %v, want %v\n%v", got, want, p.setting)
			}

			p.close()
			p.berth.StateDir, p.berth.KubeletFiles, p.devices = filepath.Join(
				p.berth.StateDir, "again",
			), berth.KubeletFiles{
				Dirs:   dirs,
				Import: true,
			}, nil
			if p.open(); p.node.Report().Damage != nil || p.node.Report().Displaced != nil {
				t.Fatalf("the import reports %+v\n%v", p.node.Report(), p.setting)
			}
			for pod, want := range held {
				if p.node.Snapshot().Pod(pod.UID) == nil {
					continue // it holds nothing, so the files do not have it
				}
				p.expectBack(pod, want)
				migrated++
			}
			expect.NoError(t, p.node.Snapshot().Check())
		})
	}
	t.Logf("%d pods went there and back", migrated)
}

// expectBack admits an imported pod. The files give an init container no memory once it has handed that on,
// so it must get some at its start.
func (p *pair) expectBack(pod *v1.Pod, want []berth.Place) {
	ctx := p.t.Context()
	grant, err := p.node.Admit(ctx, pod)
	expect.NoError(p.t, err)
	got := append(grant.Containers(), grant.PodLevel())
	for i, c := range p.node.Snapshot().Pod(pod.UID).Containers {
		if c.Kind != state.Init || !c.Mems.IsEmpty() || want[i].Mems.IsEmpty() {
			continue
		}
		got[i].Mems = want[i].Mems
		if len(c.Devices) > 0 {
			continue // its start would wait for the plugin
		}
		options, err := p.node.PrepareContainer(ctx, pod.UID, c.Name)
		expect.NoError(p.t, errors.Join(err, p.node.AbandonStart(ctx, pod.UID, c.Name)))
		if options.Mems.IsEmpty() {
			p.t.Fatalf("%s of %s starts without pinned memory\n%v", c.Name, describe(want...), p.setting)
		}
	}
	if describe(got...) != describe(want...) {
		p.t.Fatalf("Berth has %s for %s\n%v", describe(got...), describe(want...), p.setting)
	}
}
