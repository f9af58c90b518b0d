package kubeletconfig_test

import (
	"fmt"

	"github.com/berth/berth/kubeletconfig"
)

func ExampleParse() {
	config, err := kubeletconfig.Parse([]byte(`
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cpuManagerPolicy: static
cpuManagerPolicyOptions: {full-pcpus-only: "true"}
reservedSystemCPUs: 0-1
topologyManagerPolicy: restricted
`))
	if err != nil {
		panic(err)
	}
	// Machine and StateDir remain to be set before berth.Open.
	fmt.Println(config.CPU.Policy, config.CPU.Reserved, config.CPU.Options.FullPCPUsOnly, config.Alignment.Policy)
	// Output: static 0-1 true restricted
}
