package main

import (
	"fmt"
	"path/filepath"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/kubelet/internal/measure"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

const yardstick = "a 2-CPU plan"

// smallPlans times the bare plan of a 2-CPU pod, among 110 pods on 2 x 64 CPUs.
func smallPlans(b *bench) *measure.Series {
	node := open(berthConfig(measure.Machine(2, 64), topology.PolicySingleNUMANode, b.onTmpfs()))
	for _, pod := range measure.Residents() {
		must(node.Admit(ctx, pod))
	}
	view := placement.View(*node.View())
	request := must(state.NewPod(measure.Pod(1000, measure.Container)))
	return measure.Whole(200, func() { must(view.Admit(request)) })
}

// encodedView has random UIDs, names and device ids, which compress as badly as real ones.
func encodedView(b *bench) {
	const gpus, sizeTarget = 8, 16 << 10
	node := open(berthConfig(measure.Machine(2, 64), topology.PolicySingleNUMANode, b.onTmpfs()))
	plugin := berthtest.PluginConfig{Socket: filepath.Join(b.onTmpfs(), "gpu.sock")}
	for i := range gpus {
		plugin.Devices = append(plugin.Devices, berthtest.Device("GPU-"+string(uuid.NewUUID()), i%2))
	}
	rivals{node: node}.startPlugin(plugin)
	for i, pod := range measure.Residents() {
		if i < gpus {
			pod = measure.Pod(i, measure.Container+" "+gpu+"=1")
		}
		pod.UID = uuid.NewUUID()
		pod.Name = fmt.Sprintf("%s-%s-%s", rand.String(12), rand.String(10), rand.String(5))
		must(node.Admit(ctx, pod))
		check(node.ContainerStarted(ctx, pod.UID, "c0", pod.Name))
	}
	encoded := must(node.View().Encode())
	measure.Row{
		Case:   "the encoded view of 2 x 64 CPUs, 110 pods and 8 GPUs",
		Berth:  fmt.Sprint(len(encoded), " B"),
		Target: "at most 16 KiB",
		Met:    len(encoded) <= sizeTarget,
	}.Print()

	plans := smallPlans(b)
	decodings := measure.Whole(10, func() { must(planner.Decode(encoded)) })
	measure.Interleave(100, plans, decodings)
	measure.Within("decoding it", decodings.Median(), yardstick, plans.Median(), 500)
}
