package planner_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/class"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/internal/viewpb"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

const header = "BRTHVIEW\x00\x01"

func encode(t testing.TB, view *planner.View) []byte {
	t.Helper()
	encoded, err := view.Encode()
	expect.NoError(t, err)
	return encoded
}

func bodyOf(t testing.TB, encoded []byte) []byte {
	t.Helper()
	unpacker, err := gzip.NewReader(bytes.NewReader(encoded[len(header):]))
	expect.NoError(t, err)
	body, err := io.ReadAll(unpacker)
	expect.NoError(t, err)
	return body
}

func withBody(t testing.TB, body []byte) []byte {
	t.Helper()
	out := bytes.NewBufferString(header)
	packer, err := gzip.NewWriterLevel(out, gzip.HuffmanOnly)
	expect.NoError(t, err)
	_, err = packer.Write(body)
	expect.NoError(t, errors.Join(err, packer.Close()))
	return out.Bytes()
}

// answers puts every kind of question to a view.
func answers(ctx context.Context, view *planner.View) string {
	var text strings.Builder
	for _, containers := range [][]string{
		{twoCPUs},
		{"cpu=8 memory=1Gi"},
		{"cpu=12 memory=28Gi"},
		{"cpu=1 memory=1Gi hugepages-1Gi=4Gi"},
		{"init " + twoCPUs, twoCPUs + " " + gpu + "=3"},
		{"pod cpu=4 memory=4Gi", twoCPUs, ""},
	} {
		pod := testpod.New("new", containers...)
		pod.Spec.Priority = new(int32(10))
		verdict, err := view.Fit(ctx, pod, planner.FitQuery{Candidates: []int{0, 1}})
		fmt.Fprintln(&text, verdict.Refusal, verdict.Grant.Containers(), verdict.EverFits, verdict.Unsuitable, err)
		eviction, err := view.Preempt(ctx, pod, planner.PreemptQuery{})
		fmt.Fprintln(&text, eviction, err)
	}
	for _, cpus := range []int{1, 6, 15} {
		resized := testpod.New("resized", fmt.Sprintf("cpu=%d memory=1Gi hugepages-1Gi=1Gi", cpus))
		fmt.Fprintln(&text, view.CheckResize(ctx, resized))
	}
	return text.String()
}

func TestADecodedViewAnswersAsItsNode(t *testing.T) {
	view := busyNode(t, berthtest.PluginBehavior{}).View()
	encoded := encode(t, view)
	decoded, err := planner.Decode(encoded)
	expect.NoError(t, err)
	expect.NoError(t, decoded.Snapshot().Check())
	expect.Equal(t, answers(t.Context(), decoded), answers(t.Context(), view))
	expect.Equal(t, bytes.Equal(encode(t, decoded), encoded), true)
	expect.Equal(t, fmt.Sprint(decoded.Config().Machine), fmt.Sprint(view.Config().Machine))
}

func TestUnevenHardwareIsEncoded(t *testing.T) {
	config := emptyView(t).Config()
	machine := config.Machine
	machine.Efficient = machine.Cores[1]
	machine.Isolated = machine.Cores[2]
	machine.Nodes[1].MovableOnly = true
	machine.MissingMeminfo = "proc/meminfo"
	machine.PCI = []topology.PCIDevice{
		{Path: "pci0000:00/0000:00:01.0", Node: -1},
		{Path: "pci0000:80/0000:80:01.0", Node: 1},
	}
	view, err := planner.New(config)
	expect.NoError(t, err)
	decoded, err := planner.Decode(encode(t, view))
	expect.NoError(t, err)
	expect.Equal(t, fmt.Sprint(decoded.Config().Machine), fmt.Sprint(machine))
}

// This fails for an option that is added to the configuration, and not to the encoding.
func TestEveryCPUOptionIsEncoded(t *testing.T) {
	for i := range reflect.TypeFor[cpumanager.Options]().NumField() {
		config := emptyView(t).Config()
		config.Alignment = topology.Alignment{
			Policy:        topology.PolicyRestricted,
			Scope:         topology.ScopePod,
			PreferClosest: true,
			Strategy:      topology.LeastAllocated,
		}
		reflect.ValueOf(&config.CPU.Options).Elem().Field(i).SetBool(true)
		view, err := planner.New(config)
		expect.NoError(t, err)
		decoded, err := planner.Decode(encode(t, view))
		expect.NoError(t, err)
		expect.Equal(t, decoded.Config().CPU.Options, config.CPU.Options)
		expect.Equal(t, decoded.Config().Alignment, config.Alignment)
	}
}

func idsAndNodes(devices []ledger.Device) (all []string) {
	for _, device := range devices {
		all = append(all, fmt.Sprintf("{%s %v}", device.ID, device.Nodes))
	}
	return all
}

// The sample never changes: every release must read it.
func TestVersion1(t *testing.T) {
	sample, err := os.ReadFile("testdata/version-1.view")
	expect.NoError(t, err)
	decoded, err := planner.Decode(sample)
	expect.NoError(t, err)
	var pods []string
	for _, pod := range decoded.Snapshot().Pods() {
		pods = append(pods, fmt.Sprint(pod.Name, " ", pod.Phase(), " ", pod.CPUs(), " ", idsAndNodes(pod.Devices(gpu))))
	}
	expect.Equal(t, strings.Join(pods, "\n"), `devices admitted 1-2,17-18 [{gpu1 0} {gpu1 0} {gpu2 0}]
whole admitted 3-4,19-20 []
resized admitted 5,7,21,23 []
dying terminating 6,22 []
shared admitted  []`)
}

func TestNoPluginsReplyIsEncoded(t *testing.T) {
	withSecret := func(context.Context, []string) (*api.AllocateResponse, error) {
		reply := &api.ContainerAllocateResponse{Envs: map[string]string{"TOKEN": "secret"}}
		return &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{reply}}, nil
	}
	body := bodyOf(t, encode(t, busyNode(t, berthtest.PluginBehavior{Allocate: withSecret}).View()))
	expect.Equal(t, bytes.Contains(body, []byte("gpu1")), true)
	expect.Equal(t, bytes.Contains(body, []byte("secret")), false)
}

func TestNoCutAndNoFlippedBitGivesAnotherView(t *testing.T) {
	sound := encode(t, busyNode(t, berthtest.PluginBehavior{}).View())
	for at := range sound {
		if _, err := planner.Decode(sound[:at]); !errors.Is(err, planner.ErrDamaged) {
			t.Fatalf("cut at %d: %v", at, err)
		}
		flipped := slices.Clone(sound)
		flipped[at] ^= 1 << (at % 8)
		// gzip's header has some bytes that mean nothing.
		if view, err := planner.Decode(flipped); err == nil && !bytes.Equal(encode(t, view), sound) {
			t.Fatalf("a flip at %d went unnoticed", at)
		}
	}
}

// A scheduler that knows only version 1 would give a one-per-core pod half a core.
func TestVersion2IsOnlyForAClassThatVersion1WouldMisread(t *testing.T) {
	for c, version := range map[*class.Class]string{
		{Name: "a", Isolation: class.Unbalanced, Interrupts: class.Away, Threads: class.AllThreads}: "\x00\x01",

		{Name: "a", Threads: class.OnePerCore}:         "\x00\x02",
		{Name: "a", Selector: &metav1.LabelSelector{}}: "\x00\x02",
	} {
		config := emptyView(t).Config()
		config.Classes.Classes = []class.Class{*c}
		view, err := planner.New(config)
		expect.NoError(t, err)
		expect.Equal(t, string(encode(t, view)[:10]), "BRTHVIEW"+version)
	}
}

func TestANewerVersionIsNamed(t *testing.T) {
	_, err := planner.Decode([]byte("BRTHVIEW\x00\x07whatever"))
	expect.Equal(t, errors.Is(err, planner.ErrNewerVersion), true)
	expect.Equal(t, strings.Contains(err.Error(), "version 7"), true)
}

func TestAbsurdViewsAreRefused(t *testing.T) {
	sound := &viewpb.View{}
	expect.NoError(t, proto.Unmarshal(bodyOf(t, encode(t, busyNode(t, berthtest.PluginBehavior{}).View())), sound))
	for _, c := range []struct {
		name   string
		want   error
		change func(*viewpb.View)
	}{
		{"no machine", planner.ErrDamaged, func(v *viewpb.View) { v.Machine = nil }},
		{"an unknown policy", planner.ErrDamaged, func(v *viewpb.View) { v.Policies.CpuPolicy = "dynamic" }},
		{"a pod twice", planner.ErrDamaged, func(v *viewpb.View) { v.Pods = append(v.Pods, v.Pods[0]) }},
		{"a CPU with two owners", planner.ErrDamaged, func(v *viewpb.View) {
			v.Pods[3].Containers[0].Cpus = v.Pods[0].Containers[1].Cpus
		}},
		{"more memory than there is", planner.ErrDamaged, func(v *viewpb.View) {
			v.Pods[3].Containers[0].DemandedMemory[0].Quantity = 1 << 50
		}},
		{"too many CPUs", planner.ErrTooLarge, func(v *viewpb.View) { v.Machine.Cores = make([]uint32, 8193) }},
		{"too many pods", planner.ErrTooLarge, func(v *viewpb.View) { v.Pods = slices.Repeat([]*viewpb.Pod{{}}, 20_001) }},
	} {
		absurd := proto.CloneOf(sound)
		c.change(absurd)
		body, err := proto.Marshal(absurd)
		expect.NoError(t, err)
		if _, err := planner.Decode(withBody(t, body)); !errors.Is(err, c.want) {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}

func TestABodyThatWouldExpandBeyondTheLimitsIsRefused(t *testing.T) {
	emptyPod, err := proto.Marshal(&viewpb.View{Pods: []*viewpb.Pod{{}}})
	expect.NoError(t, err)
	for limit, body := range map[string][]byte{
		"64 MiB":  make([]byte, 64<<20+1),
		"512 MiB": bytes.Repeat(emptyPod, 8<<20),
	} {
		_, err := planner.Decode(withBody(t, body))
		if !errors.Is(err, planner.ErrTooLarge) || !strings.Contains(err.Error(), limit) {
			t.Errorf("got %v, want the limit of %s", err, limit)
		}
	}
}

// FuzzDecode changes the body, since gzip's checksum would stop all else. A view that decodes must be usable.
func FuzzDecode(f *testing.F) {
	sample, err := os.ReadFile("testdata/version-1.view")
	expect.NoError(f, err)
	f.Add(bodyOf(f, sample))
	f.Add(bodyOf(f, encode(f, emptyView(f))))
	f.Fuzz(func(t *testing.T, body []byte) {
		view, err := planner.Decode(withBody(t, body))
		if errors.Is(err, planner.ErrDamaged) || errors.Is(err, planner.ErrTooLarge) {
			return
		}
		expect.NoError(t, err)
		expect.NoError(t, view.Snapshot().Check())
		again, err := planner.Decode(encode(t, view))
		expect.NoError(t, err)
		expect.Equal(t, answers(t.Context(), again), answers(t.Context(), view))
	})
}

// A scheduler plans with a decoded view, so it would ignore a field that the encoding lacks.
func TestEveryFieldOfAClassIsEncoded(t *testing.T) {
	full := class.Class{
		Name:       "full",
		Namespaces: []string{"telco"},
		Selector: &metav1.LabelSelector{
			MatchLabels:      map[string]string{"app": "router", "tier": ""},
			MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "env", Operator: "NotIn", Values: []string{"test"}}},
		},
		TopologyPolicy: topology.PolicyRestricted,
		TopologyScope:  topology.ScopePod,
		CPUOptions:     &class.CPUOptions{FullPCPUsOnly: true},
		CPUs:           class.Exclusive,
		CPUKind:        topology.PerformanceCPU,
		Memory:         class.Split,
		DevicePairing:  class.Required,
		Threads:        class.OnePerCore,
		Isolation:      class.Unbalanced,
		Interrupts:     class.Away,
		WakeLatency:    &metav1.Duration{},
	}
	for field, value := range reflect.ValueOf(full).Fields() {
		if value.IsZero() {
			t.Fatalf("give the new field %s a value here, and add it to the view's encoding", field.Name)
		}
	}
	config := emptyView(t).Config()
	config.Classes.Classes = []class.Class{full}
	view, err := planner.New(config)
	expect.NoError(t, err)
	encoded, err := view.Encode()
	expect.NoError(t, err)
	view, err = planner.Decode(encoded)
	expect.NoError(t, err)
	if decoded := view.Config().Classes.Classes[0]; !reflect.DeepEqual(decoded, full) {
		t.Errorf("%+v was decoded as %+v", full, decoded)
	}
}
