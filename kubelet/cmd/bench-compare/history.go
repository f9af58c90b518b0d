package main

import (
	"context"
	"path/filepath"
	"sync"

	"github.com/berth/berth"
	"github.com/berth/berth/history"
	"github.com/berth/berth/kubelet/internal/measure"
	"github.com/berth/berth/topology"
)

// withHistory has turns long enough for the recorder to do its writing within them.
func withHistory(b *bench) {
	newNode := func() *berth.Node {
		node := open(berthConfig(measure.Machine(2, 64), topology.PolicySingleNUMANode, b.onDisk()))
		for _, pod := range measure.Residents() {
			must(node.Admit(ctx, pod))
		}
		return node
	}
	plain, recorded := newNode(), newNode()
	dir := filepath.Join(recorded.Config().StateDir, history.Folder)
	recorder := must(history.NewRecorder(recorded, history.Config{Dir: dir}))
	recording, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { recorder.Run(recording) })

	pod := measure.Pod(1000, measure.Container)
	without := measure.Whole(2000, func() { cycle(plain, pod) })
	with := measure.Whole(2000, func() { cycle(recorded, pod) })
	measure.Interleave(40, without, with)
	stop()
	running.Wait()
	measure.Within("admit + release with history, on disk", with.Median(), "without", without.Median(), 1.05)
	measure.Within("the same, by the mean", with.Mean(), "without", without.Mean(), 1.05)
}
