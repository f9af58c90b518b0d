package main

import (
	"fmt"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/kubelet/internal/measure"
	"github.com/berth/berth/topology"
)

func withClasses(b *bench) {
	compareClasses("on disk", b.onDisk)
	compareClasses("on tmpfs", b.onTmpfs)
}

func compareClasses(where string, folder func() string) {
	nodeWith := func(classes int) *berth.Node {
		config := berthConfig(measure.Machine(2, 64), topology.PolicySingleNUMANode, folder())
		for i := range classes {
			c := class.Class{Name: fmt.Sprint("class-", i), Namespaces: []string{"telco", "default"}}
			config.Classes.Classes = append(config.Classes.Classes, c)
		}
		node := open(config)
		for _, pod := range measure.Residents() {
			must(node.Admit(ctx, pod))
		}
		return node
	}
	pod := measure.Pod(1000, measure.Container)
	naming := pod.DeepCopy()
	naming.Annotations = map[string]string{class.Annotation: "class-19"}
	plain := nodeWith(0)
	classy := nodeWith(20)

	none := measure.Whole(50, func() { cycle(plain, pod) })
	defined := measure.Whole(50, func() { cycle(classy, pod) })
	named := measure.Whole(50, func() { cycle(classy, naming) })
	measure.Interleave(200, none, defined, named)
	measure.Within("admit + release with 20 classes defined, "+where, defined.Median(), "none", none.Median(), 1.1)
	measure.Within("the same for a pod that names one", named.Median(), "none", none.Median(), 1.1)
}
