package kubeletconfig_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth"
	"github.com/berth/berth/kubeletconfig"
)

const operators = `# Managed by the platform team.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
evictionHard: {memory.available: 100Mi}
featureGates: {PodLevelResourceManagers: true, Other: false}
cpuManagerPolicy: static
cpuManagerPolicyOptions:
  full-pcpus-only: "true"
  strict-cpu-reservation: "false"
kubeReserved: {cpu: 500m, memory: 1Gi}
systemReserved: {cpu: "1", pid: "1000"}
memoryManagerPolicy: Static
reservedMemory:
- numaNode: 1
  limits: {memory: 1124Mi}
topologyManagerPolicy: restricted
topologyManagerScope: pod
topologyManagerPolicyOptions:
  prefer-closest-numa-nodes: "true"
  max-allowable-numa-nodes: "16"
  numa-allocation-strategy: most-allocated
`

func describe(c berth.Config) string {
	limit := c.Memory.Reserved[0].Limits["memory"]
	return fmt.Sprint(c.CPU, c.Memory.Policy, c.Memory.Reserved[0].Node, &limit, c.Alignment, c.PodLevelResourceManagers)
}

func TestEveryFormOfOneFile(t *testing.T) {
	const want = "{static  2 {true false false false false false}}Static1 1124Mi {restricted pod true most-allocated} true"
	asJSON, _ := yaml.YAMLToJSON([]byte(operators))
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(operators)
	for name, text := range map[string]string{
		"as it is":          operators,
		"a later release's": operators + "newField: {x: [1]}\nmaxPods: many\n",
		"without quotes":    strings.ReplaceAll(operators, `"`, ""),
		"from Windows":      "\ufeff" + strings.ReplaceAll(operators, "\n", "\r\n"),
		"UTF-16":            utf16,
		"JSON":              string(asJSON),
		"configz":           `{"kubeletconfig": ` + string(asJSON) + "}",
		"kubeadm":           "---\nkind: ClusterConfiguration\napiVersion: kubeadm.k8s.io/v1beta4\n---\n" + operators + "---\n",
	} {
		if config, err := kubeletconfig.Parse([]byte(text)); err != nil || describe(config) != want {
			t.Errorf("%s: got %+v, %v", name, config, err)
		}
	}
	var decoded v1beta1.KubeletConfiguration
	if err := yaml.UnmarshalStrict([]byte(operators), &decoded); err != nil {
		t.Fatal(err)
	}
	if config, err := kubeletconfig.From(&decoded); err != nil || describe(config) != want {
		t.Errorf("From gave %+v, %v", config, err)
	}
}

func TestErrorsNameTheFileAndTheField(t *testing.T) {
	const static = "cpuManagerPolicy: static\nreservedSystemCPUs: 0\ncpuManagerPolicyOptions: "
	const aligned = "topologyManagerPolicy: restricted\ntopologyManagerPolicyOptions: "
	for text, want := range map[string]string{
		"":                            "empty",
		"- a list":                    "not a KubeletConfiguration",
		"a: [":                        "line 1",
		"kind: Pod":                   `kind: "Pod"`,
		"apiVersion: v1":              `apiVersion: "v1"`,
		"port: 1\n---\nport: 2":       "more than one",
		"cpuManagerPolicy: Static":    `cpuManagerPolicy: "Static" is not one of ["none" "static"]`,
		"cpuManagerPolicy: [static]":  "cpuManagerPolicy: the array",
		"cpuManagerPolicy: static":    "reservedSystemCPUs, or kubeReserved.cpu",
		"reservedSystemCPUs: 3-1":     "reservedSystemCPUs: ",
		"kubeReserved: {cpu: lots}":   "kubeReserved.cpu: quantities must",
		"systemReserved: {cpu: -1}":   "systemReserved.cpu: must be",
		"memoryManagerPolicy: Static": "reservedMemory: the Static policy needs",
		"topologyManagerPolicy: x":    `topologyManagerPolicy: "x" is not one of`,
		"topologyManagerScope: node":  `topologyManagerScope: "node" is not one of`,

		"memoryManagerPolicy: BestEffort":                                                       `"BestEffort" is not one of ["None" "Static"]`,
		"reservedMemory: [{limits: {cpu: 1}}]":                                                  "reservedMemory[0]: cpu is not memory",
		"reservedMemory: [{}, {limits: {memory: 1 GB}}]":                                        "reservedMemory[1].limits.memory: ",
		"cpuManagerPolicyOptions: {full-pcpus-only: false}":                                     "need cpuManagerPolicy",
		static + "{full-pcpu: true}":                                                            `"full-pcpu" is not one of ["align-by-socket"`,
		static + "{full-pcpus-only: maybe}":                                                     `full-pcpus-only: "maybe" is not`,
		aligned + "{max-allowable-numa-nodes: 4}":                                               "at least 8",
		aligned + "{numa-allocation-strategy: random}":                                          `numa-allocation-strategy: "random" is not one of`,
		static + "{distribute-cpus-across-cores: true, full-pcpus-only: true}":                  "splits cores",
		static + "{distribute-cpus-across-cores: true, distribute-cpus-across-numa: true}":      "rival ways",
		static + "{distribute-cpus-across-cores: true, prefer-align-cpus-by-uncorecache: true}": "across-cores spreads",
		static + "{distribute-cpus-across-numa: true, prefer-align-cpus-by-uncorecache: true}":  "across-numa spreads",
	} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := kubeletconfig.Load(path); err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}
