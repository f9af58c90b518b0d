package kubeletconfig_test

import (
	"strings"
	"testing"

	"github.com/berth/berth/kubeletconfig"
)

const pinning = `{cpuManagerPolicy: static, reservedSystemCPUs: "0"}`

func TestAConfigurationIsFoundInsideOtherObjects(t *testing.T) {
	configMap := "{kind: ConfigMap, data: {a.sh: 'echo: [', classes: 'kind: BerthConfiguration', kubelet: '" + pinning + "'}}"
	for _, text := range []string{
		configMap,
		"{kind: ConfigMap, metadata: {name: reserved-cpus}, data: {k: '{enforceNodeAllocatable: [kube-reserved], " + pinning[1:] + "'}}",
		"{kind: List, items: [{kind: Secret}, " + configMap + "]}",
		"{kind: KubeletConfig, spec: {kubeletConfig: " + pinning + "}}",
		"{version: v1alpha1, machine: {kubelet: {extraArgs: {v: 2}, extraConfig: " + pinning + "}}}\n---\nkind: HostnameConfig",
	} {
		if config, err := kubeletconfig.Parse([]byte(text)); err != nil || config.CPU.Policy != "static" {
			t.Errorf("%s: got %+v, %v", text, config.CPU, err)
		}
	}
}

func TestWhatIsNoConfigurationIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"{replicas: 3}":                      `none of the fields, but "replicas"`,
		"{kind: ConfigMap, data: {a: b}}":    "the ConfigMap has no KubeletConfiguration",
		"{kind: ConfigMap, data: {a: '{['}}": `entry "a"`,
		"{kind: KubeletConfig, spec: {}}":    "no spec.kubeletConfig",
		"{machine: {kubelet: {}}}":           "no machine.kubelet.extraConfig",

		"{machine: {kubelet: {extraArgs: {cpu-manager-policy: static}}}}":                          `flags such as "cpu-manager-policy"`,
		"{kubelet-arg: [reserved-cpus=0], port: 1}":                                                `flags such as "reserved-cpus"`,
		"{kind: JoinConfiguration, a: [{name: kube-reserved, value: cpu=1}]}\n---\n" + pinning:     `"kube-reserved"`,
		"{kind: ConfigMap, data: {a: kubelet --topology-manager-scope pod, b: '" + pinning + "'}}": `"topology-manager-scope"`,
		"{CPUManagerPolicy: static}":                                                               "the field is cpuManagerPolicy",
		"{reservedMemory: [{numanode: 1}]}":                                                        "reservedMemory[0].numanode: letter case",
		"{kind: KubeletConfig, spec: {kubeletConfig: {reservedSystemCpus: '0'}}}":                  "the field is reservedSystemCPUs",
	} {
		if _, err := kubeletconfig.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
