package differential

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/apis/core"
	_ "k8s.io/kubernetes/pkg/apis/core/install"
	podregistry "k8s.io/kubernetes/pkg/registry/core/pod"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/cli/machines"
	"github.com/berth/berth/internal/cli/manifests"
	"github.com/berth/berth/internal/cli/nodefiles"
	"github.com/berth/berth/internal/cli/nodeplan"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/kubelet/internal/upstream"
)

const podsPerList = 20

func TestAPlanAdmitsWhatTheTotalsAndTheNodeBothAdmit(t *testing.T) {
	outcomes := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*sequences; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			d := dice{rand.New(rand.NewPCG(uint64(seed), 1))}
			s := d.setting()
			d.limitTotals(t, s)
			p := prepare(t, s)
			if s.devices != nil {
				p.startPlugin()
			}
			p.open()
			t.Cleanup(p.close)
			var written []*v1.Pod
			for i := range podsPerList {
				written = append(written, d.manifest(s, fmt.Sprint("p", i)))
			}
			totals := p.kubeletsTotals()
			for i, planned := range p.plan(written).Pods {
				pod := asCreated(t, written[i])
				reason := p.admitWithTotals(totals, pod)
				outcomes[fmt.Sprint(pod.Status.QOSClass, " ", cmp.Or(reason, "admitted"))]++
				if planned.Reason != reason {
					t.Fatalf("pod %d: the plan says %q, and the node %q\n%v\n%v", i, planned.Message, reason, &pod.Spec, s)
				}
			}
		})
	}
	logCounts(t, outcomes)
}

// limitTotals keeps the configuration one that a kubelet starts with: reservedMemory is all that it keeps back.
func (d dice) limitTotals(t *testing.T, s setting) {
	t.Helper()
	c := s.config
	c.MaxPods = oneOf[int32](d, 110, 110, 12)
	c.PodsPerCore = oneOf[int32](d, 0, 0, 1)
	c.SystemReserved = map[string]string{"memory": oneOf(d, "0", "500Mi", "6Gi")}
	c.EvictionHard = map[string]string{"memory.available": oneOf(d, "100Mi", "1Gi", "7.3%")}
	if c.ReservedMemory != nil {
		machine, err := s.shape.Build()
		expect.NoError(t, err)
		reserved, err := upstream.Reservation(machine, c)
		expect.NoError(t, err)
		c.ReservedMemory[0].Limits = v1.ResourceList{v1.ResourceMemory: *reserved.Memory()}
	}
}

// manifest returns a pod as people write it, often without the requests that equal their limits.
func (d dice) manifest(s setting, name string) *v1.Pod {
	descriptions := d.pod(s)
	switch d.IntN(8) {
	case 0:
		descriptions = []string{""}
	case 1, 2, 3:
		for i := range descriptions {
			descriptions[i] = "burstable " + descriptions[i]
		}
	}
	pod := testpod.New(name, descriptions...)
	pod.Kind = "Pod"
	if d.oneIn(6) {
		pod.Spec.Overhead = v1.ResourceList{v1.ResourceCPU: resource.MustParse("250m"), v1.ResourceMemory: resource.MustParse("1Gi")}
	}
	if whole := pod.Spec.Resources; whole != nil && !upstream.DefaultsPodLimits {
		whole.Limits = whole.Requests.DeepCopy() // a plan has the defaults of the newest API server
	}
	shorten := func(r *v1.ResourceRequirements) {
		if r != nil && d.oneIn(2) {
			maps.DeleteFunc(r.Requests, func(name v1.ResourceName, q resource.Quantity) bool { return q.Equal(r.Limits[name]) })
		}
	}
	shorten(pod.Spec.Resources)
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			shorten(&containers[i].Resources)
		}
	}
	return pod
}

// asCreated returns a pod as the API server stores it.
func asCreated(t *testing.T, written *v1.Pod) *v1.Pod {
	t.Helper()
	pod := written.DeepCopy()
	legacyscheme.Scheme.Default(pod)
	var internal core.Pod
	expect.NoError(t, legacyscheme.Scheme.Convert(pod, &internal, nil))
	podregistry.Strategy.PrepareForCreate(t.Context(), &internal)
	expect.NoError(t, legacyscheme.Scheme.Convert(&internal, pod, nil))
	return pod
}

// plan does what berth plan does, from the same texts.
func (p *pair) plan(pods []*v1.Pod) render.Plan {
	t := p.t
	config, err := json.Marshal(p.config)
	expect.NoError(t, err)
	files := nodefiles.Files{Config: filepath.Join(filepath.Dir(p.berth.StateDir), "kubelet.json")}
	expect.NoError(t, os.WriteFile(files.Config, config, 0o600))
	hardware := machines.Hardware{Machine: p.berth.Machine}
	for _, pool := range p.node.Snapshot().Usage().Devices {
		hardware.Devices = append(hardware.Devices, pool.Inventory)
	}
	node, err := files.LoadOn(hardware)
	expect.NoError(t, err)

	list, err := json.Marshal(pods)
	expect.NoError(t, err)
	input, err := manifests.Read(manifests.Query{Paths: []string{manifests.Stdin}, Stdin: bytes.NewReader(list), MaxPods: len(pods)})
	expect.NoError(t, err)
	expect.NoError(t, input.Admit(manifests.Objects{}))
	plan, err := nodeplan.Empty(node.View, node.Allocatable).Plan(t.Context(), input.Workloads)
	expect.NoError(t, err)
	expect.Equal(t, len(plan.Pods), len(pods))
	return plan
}

func (p *pair) kubeletsTotals() *upstream.Totals {
	var healthy int64
	for _, device := range p.devices {
		if device.GetHealth() == api.Healthy {
			healthy++
		}
	}
	devices := v1.ResourceList{gpu: *resource.NewQuantity(healthy, resource.DecimalSI)}
	totals, err := upstream.NewTotals(p.t.Context(), p.berth.Machine, p.config, devices)
	expect.NoError(p.t, err)
	return totals
}

// admitWithTotals asks in the kubelet's order, and returns the reason of a refusal.
func (p *pair) admitWithTotals(totals *upstream.Totals, pod *v1.Pod) string {
	_, err := p.node.Admit(p.t.Context(), pod)
	if refusal, isRefused := errors.AsType[*berth.Refusal](err); isRefused {
		return string(refusal.Reason)
	}
	expect.NoError(p.t, err)
	reason := totals.Check(p.t.Context(), pod, p.pods)
	p.pods = append(p.pods, pod)
	if reason != "" {
		p.remove(pod)
	}
	return reason
}
