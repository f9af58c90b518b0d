package adapter_test

import (
	"context"

	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/kubernetes/pkg/kubelet"
	"k8s.io/kubernetes/pkg/kubelet/cm"

	"github.com/berth/berth/kubelet/adapter"
)

// A fork does this where it would call cm.NewContainerManager. It takes over the machine's cgroups, so the
// example is only compiled here; berth-kubelet does the same, and the tests run that in a virtual machine.
func Example() {
	var (
		deps       = &kubelet.Dependencies{} // as the kubelet has filled them in
		nodeConfig cm.NodeConfig
	)
	manager, err := adapter.New(context.Background(), adapter.Options{
		NodeConfig: nodeConfig,
		Mounter:    deps.Mounter,
		CAdvisor:   deps.CAdvisorInterface,
		Recorder:   deps.Recorder,
		Client:     func() clientset.Interface { return deps.KubeClient },
	})
	if err != nil {
		panic(err)
	}
	deps.ContainerManager = manager
}
