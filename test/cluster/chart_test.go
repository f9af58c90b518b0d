package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/pool"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
)

const (
	// everything turns on all that needs no other project's CRD.
	everything = `
pools: {a: {}, b: {host: berth-kubelet}, c: {classes: [{name: q, interrupts: away, wakeLatency: 0s}]}}
scheduler: {enabled: true}
paths: {kubeletConfig: /var/lib/kubelet/config.yaml}`
	operatorModule = "github.com/prometheus-operator/prometheus-operator@v0.85.0"
)

func TestAWrongValueFailsTheChartAndIsNamed(t *testing.T) {
	for values, name := range map[string]string{
		"pool: {a: {}}":                     "'pool'",
		"scheduler: {enable: true}":         "'enable'",
		"scheduler: {enabled: 'false'}":     "/scheduler/enabled",
		"image: {tag: 1.10}":                "/image/tag",
		"image: {registry: 'https://x'}":    "/image/registry",
		"paths: {runtimeSocket: crio.sock}": "/paths/runtimeSocket",
		"pools: {A: {}}":                    "'A'",
		"pools: {no: {}}":                   "'false'",
		"pools: {a: {host: kubelet}}":       "/pools/a/host",

		"pools: {a: {policies: {memoryManagerPolicy: static}}}":                 "/pools/a/policies/memoryManagerPolicy",
		"pools: {a: {policies: {reservedSystemCPUs: 0..1}}}":                    "/pools/a/policies/reservedSystemCPUs",
		"pools: {a: {policies: {cpuManagerPolicyOptions: {full-pcpus: true}}}}": "'full-pcpus'",
		"pools: {a: {classes: [{name: x, cpuKnid: isolated}]}}":                 "'cpuKnid'",
		"pools: {a: {classes: [{name: x}, {name: x}]}}":                         "pools.a.classes: x is defined twice",
		"pools: {a: {classes: [{name: x, devicePairing: required}]}}":           "needs host: berth-kubelet",
		"pools: {a: {defaultClass: x}}":                                         "pools.a.defaultClass",
	} {
		if _, err := render(t, values); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v, want an error with %s", values, err, name)
		}
	}
	_, err := render(t, everything, "--kube-version", "1.33.0-eks-1")
	expect.Mentions(t, err, "scheduler.enabled needs Kubernetes 1.34")
}

func TestTheChartGivesEachNodeOneDaemonInTheRoomOfAnother(t *testing.T) {
	manifest, err := render(t, everything)
	expect.NoError(t, err)
	sets := objectsOf[appsv1.DaemonSet](t, manifest, "DaemonSet")
	for label, wanted := range map[string]string{"": "berth-observer", "unknown": "berth-observer", "a": "berth-agent-a", "b": "berth-publisher-b"} {
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1.LabelOSStable: "linux"}}}
		if label != "" {
			node.Labels["berth/pool"] = label
		}
		var running []string
		for _, set := range sets {
			matches, err := nodeaffinity.GetRequiredNodeAffinity(&v1.Pod{Spec: set.Spec.Template.Spec}).Match(node)
			expect.NoError(t, err)
			if matches {
				running = append(running, set.Name)
			}
		}
		expect.Equal(t, strings.Join(running, " "), wanted)
	}
	first := sets[0].Spec.Template.Spec.Containers[0]
	for _, set := range sets {
		other := set.Spec.Template.Spec.Containers[0]
		expect.Equal(t, other.Ports[0], first.Ports[0])
		expect.Equal(t, equality.Semantic.DeepEqual(other.Resources, first.Resources), true)
	}
}

func TestOddTextInTheChartsValuesStaysText(t *testing.T) {
	const odd = "a\"b'c\n---\nkind: Evil # {{ .x }} \\ \t\u0085\u2028é $(NODE_NAME) $$"
	quoted := fmt.Sprintf("%q", odd)
	path := fmt.Sprintf("%q", "/"+odd+"/"+odd)
	values := fmt.Sprintf(`
pools: {a: {}, b: {host: berth-kubelet}, c: {classes: [{name: q, interrupts: away, wakeLatency: 0s}]}}
image: {pullSecrets: [%[1]s]}
daemon: {extraArgs: [%[1]s]}
scheduler: {enabled: true, extraHintWriters: [%[1]s], nodeSelector: {k: %[1]s}, tolerations: [{key: k, value: %[1]s}]}
monitoring: {dashboard: true, labels: {k: %[1]s}}
paths: {runtimeSocket: %[2]s, nriSocket: %[2]s, kubeletRoot: %[2]s, kubeletCertificate: %[2]s, kubeletConfig: %[2]s}`, quoted, path)
	manifest, err := render(t, values)
	expect.NoError(t, err)
	expect.Equal(t, len(objectsOf[metav1.TypeMeta](t, manifest, "Evil")), 0)

	asArgument := strings.ReplaceAll(odd, "$", "$$")
	for _, set := range objectsOf[appsv1.DaemonSet](t, manifest, "DaemonSet") {
		spec := set.Spec.Template.Spec
		expect.Equal(t, spec.ImagePullSecrets[0].Name, odd)
		expect.Equal(t, slices.Contains(spec.Containers[0].Args, asArgument), true)
		isKubelets := func(v v1.Volume) bool {
			return v.HostPath != nil && v.HostPath.Path == "/"+odd+"/"+odd+"/pod-resources"
		}
		expect.Equal(t, slices.ContainsFunc(spec.Volumes, isKubelets), true)
		if set.Name == "berth-agent-a" {
			expect.Equal(t, slices.Contains(spec.Containers[0].Args, "--runtime-socket=/run/runtime/"+asArgument), true)
		}
	}
	scheduler := objectsOf[appsv1.Deployment](t, manifest, "Deployment")[0].Spec.Template.Spec
	expect.Equal(t, scheduler.NodeSelector["k"], odd)
	expect.Equal(t, scheduler.Tolerations[0].Value, odd)
	expect.Equal(t, objectsOf[v1.ConfigMap](t, manifest, "ConfigMap")[0].Labels["k"], odd)

	// The API server compiles the policy's expression, in which the text is a string.
	policy := objectsOf[admissionv1.ValidatingAdmissionPolicy](t, manifest, "ValidatingAdmissionPolicy")[0]
	expect.Equal(t, strings.HasSuffix(policy.Spec.Validations[0].Expression, ", "+quoted+"]"), true)
	_, err = startBareControlPlane(t).client.AdmissionregistrationV1().ValidatingAdmissionPolicies().Create(t.Context(), &policy, metav1.CreateOptions{})
	expect.NoError(t, err)
}

// A valueSet is what one command of the docs gives to helm.
type valueSet struct {
	file  string
	flags []string
}

// valuesInDocs returns each yaml block of the page of values, each that defines pools, and each state of berth.yaml
// on any page, with the flags --set that the page uses.
func valuesInDocs(t *testing.T) (all []valueSet) {
	var (
		block   = regexp.MustCompile("(?s)```(yaml|sh)\n(.*?)```")
		written = regexp.MustCompile(`(?s)cat (>>?)berth.yaml <<END\n(.*?)END\n`)
		setFlag = regexp.MustCompile(`--set \S+`)
	)
	pages, err := filepath.Glob("../../docs/*.md")
	expect.NoError(t, err)
	for _, page := range append(pages, "../../README.md", "../../CHANGELOG.md") {
		text, err := os.ReadFile(page)
		expect.NoError(t, err)
		var file string
		for _, found := range block.FindAllStringSubmatch(strings.ReplaceAll(string(text), "$REGISTRY", "registry.example.com"), -1) {
			if found[1] == "yaml" && (filepath.Base(page) == "values.md" || strings.HasPrefix(found[2], "pools:")) {
				all = append(all, valueSet{file: found[2]})
			}
			heredoc := written.FindStringSubmatch(found[2])
			if heredoc != nil && heredoc[1] == ">" {
				file = ""
			}
			if heredoc != nil {
				file += heredoc[2]
			}
			flags := strings.Fields(strings.Join(setFlag.FindAllString(found[2], -1), " "))
			if heredoc != nil || len(flags) > 0 {
				all = append(all, valueSet{file: file, flags: flags})
			}
		}
	}
	return all
}

func (c *controlPlane) installOperatorCRDs() {
	out, err := exec.CommandContext(c.t.Context(), "go", "mod", "download", "-json", operatorModule).Output()
	var module struct{ Dir string }
	expect.NoError(c.t, errors.Join(err, json.Unmarshal(out, &module)))
	for _, resource := range []string{"podmonitors", "prometheusrules"} {
		c.apply(filepath.Join(module.Dir, "example/prometheus-operator-crd/monitoring.coreos.com_"+resource+".yaml"))
		eventually(c.t, func() error {
			return c.client.Discovery().RESTClient().Get().AbsPath("/apis/monitoring.coreos.com/v1", resource).Do(c.t.Context()).Error()
		})
	}
}

// expectUsable has a node read a pool's file.
func expectUsable(t *testing.T, text string) {
	own := &v1beta1.KubeletConfiguration{CPUManagerPolicy: "static", ReservedSystemCPUs: "0"}
	config := berth.Config{Machine: testnode.SmallConfig(t).Machine, StateDir: t.TempDir()}
	source := pool.Source{Own: func() *v1beta1.KubeletConfiguration { return own }, File: write(t, "pool.json", text)}
	expect.NoError(t, pool.Follow(t.Context(), &config, source))
}

func TestTheChartPassesLintAndADryRunWithEachSetOfValuesInTheDocs(t *testing.T) {
	c := startBareControlPlane(t)
	c.installOperatorCRDs()
	sets := valuesInDocs(t)
	expect.Equal(t, len(sets) >= 10, true)
	all := valueSet{file: everything, flags: []string{"--set", "monitoring.podMonitor=true"}}
	for _, set := range append(sets, all) {
		t.Logf("%s %q", set.file, set.flags)
		_, err := helm(t, set.file, append([]string{"lint", "--strict", "--kube-version", "1.34.0", chart}, set.flags...)...)
		expect.NoError(t, err)
		expect.NoError(t, c.helm(set.file, append([]string{"install", "berth", chart, "--dry-run=server"}, set.flags...)...))

		// Helm's dry run sends no object to the API server's validation.
		manifest, err := render(t, set.file, set.flags...)
		expect.NoError(t, err)
		c.createAll(manifest, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		for _, configMap := range objectsOf[v1.ConfigMap](t, manifest, "ConfigMap") {
			if text, isPool := configMap.Data["pool.json"]; isPool {
				expectUsable(t, text)
			}
		}
	}
}

func TestTheChartInstallsTheCRDUnlessTheClusterHasIt(t *testing.T) {
	for _, hasIt := range []bool{false, true} {
		c := startBareControlPlane(t)
		if hasIt {
			c.installCRD()
		}
		for range 2 {
			expect.NoError(t, c.helm(everything, "install", "berth", chart))
			expect.NoError(t, c.helm(everything, "upgrade", "berth", chart))
			expect.NoError(t, c.helm("", "uninstall", "berth"))
		}
		const path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/noderesourcetopologies.topology.node.k8s.io"
		crd, err := c.client.Discovery().RESTClient().Get().AbsPath(path).DoRaw(t.Context())
		expect.NoError(t, errors.Join(err, want("it is the chart's", strings.Contains(string(crd), "part-of"), !hasIt)))
	}
}
