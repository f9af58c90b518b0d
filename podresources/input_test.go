package podresources_test

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/podresources"
)

func withCPU(quantity string) string {
	return "{spec: {containers: [{name: c, resources: {limits: {cpu: " + quantity + "}}}]}}"
}

// absurdManifests are by what their errors name.
func absurdManifests() map[string]string {
	return map[string]string{
		"spec.containers[0].resources.limits.cpu: the exponent": withCPU(`"1e-999999999"`),
		"limit of 100 characters":                               withCPU(`"` + strings.Repeat("9", 5000) + `"`),
		"spec.volumes[0].emptyDir.sizeLimit: the exponent":      `{"spec": {"volumes": [{"emptyDir": {"sizeLimit": 1e-999999999}}]}}`,
		"spec.overhead.cpu: the exponent":                       `{"spec": {"overhead": {"cpu": "1E+0999999999", "cpu": "1"}}}`,
		"aliases expand beyond the limit of 4 MiB":              "a: [&a " + strings.Repeat("x", 20_000) + strings.Repeat(", *a", 1000) + "]",
		"aliases expand beyond the limit of 200000 values":      "a: [&a [" + strings.Repeat("a,", 1000) + "]" + strings.Repeat(", *a", 1000) + "]",
		"document 1: its aliases expand beyond the limit":       "a: [&a '" + strings.Repeat("<", 20_000) + "'" + strings.Repeat(", *a", 60) + "]",
		"pods[0]: beyond the limit of 200000 values":            strings.Repeat("{}", 300_000),
		"limit of 1000 levels":                                  "a: &a [*a]",
		"spec.containers: beyond the limit of 1000 containers":  `{"spec": {"containers": [{}` + strings.Repeat(",{}", 1000) + `]}}`,
		"limit of 200000 values for a pod":                      "spec: {containers: [" + strings.Repeat("{},", 300_000) + "]}",
		"metadata.creationTimestamp: parsing time":              `{metadata: {creationTimestamp: "cannot unmarshal  into x"}}`,
		"spec.priority: the number 1.5 is not allowed here":     "spec: {priority: 1.5}",
	}
}

func TestFitNamesWhatIsAbsurdInAManifest(t *testing.T) {
	client, _ := testnode.Serve(t, testnode.Run(t, testnode.Config(t, testnode.Small)), podresources.WithRateLimit(1000, 1000))
	for want, manifest := range absurdManifests() {
		_, err := client.Fit(t.Context(), &berthv1.FitRequest{Pods: []string{manifest}})
		if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.300v, want %q", err, want)
		}
	}
	// What only looks like such a quantity is none.
	_, err := client.Fit(t.Context(), &berthv1.FitRequest{Pods: []string{`{metadata: {name: p, labels: {commit: "1e234567"}}, ` + withCPU("1e0")[1:]}})
	expect.NoError(t, err)
}

func FuzzFit(f *testing.F) {
	for _, manifest := range absurdManifests() {
		if len(manifest) < 1000 {
			f.Add(manifest)
		}
	}
	f.Add("{metadata: {name: p}, " + withCPU("2, memory: 1Gi, hugepages-2Mi: 2e6, example.com/gpu: 1")[1:])
	f.Add("---\r\nkind: Pod\nmetadata: {name: p}\nspec:\n  resources: &r {limits: {cpu: 1.5}}\n  containers:\n  - {name: c, resources: {<<: *r}}\n...\n")
	node := testnode.Run(f, testnode.Config(f, testnode.Small))
	f.Fuzz(func(t *testing.T, manifest string) {
		reply, err := podresources.Fit(t.Context(), node, &berthv1.FitRequest{Pods: []string{manifest}})
		if status.Code(err) != codes.InvalidArgument && len(reply.GetVerdicts()) != 1 {
			t.Fatalf("neither a verdict nor a complaint: %v", err)
		}
	})
}

func TestADeletedSocketComesBack(t *testing.T) {
	_, socket := testnode.Serve(t, testnode.Run(t, testnode.Config(t, testnode.Small)))
	expect.NoError(t, os.Remove(socket))
	client, err := podresources.Dial(socket)
	expect.NoError(t, err)
	defer client.Close()
	expect.Eventually(t, "an answer", func() bool {
		_, err := client.List(t.Context(), &api.ListPodResourcesRequest{})
		return err == nil
	})
}

func TestFitNamesTheLimitOfEachList(t *testing.T) {
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	client, _ := testnode.Serve(t, node)
	var containers []string
	for i := range 1000 {
		containers = append(containers, fmt.Sprintf(`{"name": "c%d"}`, i))
	}
	wide := `{"spec": {"containers": [` + strings.Join(containers, ",") + `]}}`
	for want, request := range map[string]*berthv1.FitRequest{
		"candidates: beyond the limit of 1024":    {Candidates: make([]int32, 1025)},
		"without_uids: beyond the limit of 20000": {WithoutUids: make([]string, 20_001)},
		"pods: beyond the limit of 20000":         {Pods: make([]string, 20_001)},
		"beyond the limit of 100000 containers":   {Pods: slices.Repeat([]string{wide}, 101)},
	} {
		_, overSocket := client.Fit(t.Context(), request)
		_, direct := podresources.Fit(t.Context(), node, request)
		for _, err := range []error{overSocket, direct} {
			if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
				t.Errorf("got %.300v, want %q", err, want)
			}
		}
	}
	_, err := client.Fit(t.Context(), &berthv1.FitRequest{
		Pods:        []string{withCPU("1")},
		Candidates:  slices.Repeat([]int32{-1}, 1024),
		WithoutUids: make([]string, 20_000),
	})
	expect.NoError(t, err)
}

// Each empty string takes 2 bytes on the wire, and 16 in a list that grows.
func TestTheSocketCountsAListBeforeItDecodesIt(t *testing.T) {
	client, _ := testnode.Serve(t, testnode.Run(t, testnode.Config(t, testnode.Small)))
	request := &berthv1.FitRequest{WithoutUids: make([]string, 2<<20)}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := client.Fit(t.Context(), request)
	runtime.ReadMemStats(&after)
	expect.Equal(t, status.Code(err), codes.InvalidArgument)
	if spent := (after.TotalAlloc - before.TotalAlloc) >> 20; spent > 80 {
		t.Errorf("a request of 4 MiB has taken %d MiB", spent)
	}
}
