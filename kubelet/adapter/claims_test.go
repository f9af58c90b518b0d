package adapter

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/kubelet/internal/testdriver"
)

// withNICOnNode1 returns pod a, with a claim that is allocated.
func (r *rig) withNICOnNode1(container string) *v1.Pod {
	r.t.Helper()
	attributes := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"dra.net/numaNode": {IntValue: new(int64(1))}}
	slice := &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: "nics"}, Spec: resourceapi.ResourceSliceSpec{
		Driver:   "dra.net",
		NodeName: new("node"),
		Pool:     resourceapi.ResourcePool{Name: "node"},
		Devices:  []resourceapi.Device{{Name: "eth1", Attributes: attributes}},
	}}
	claim := testdriver.Claim("x", []string{"a"}, "nic:dra.net:eth1")
	expect.NoError(r.t, errors.Join(r.api.Tracker().Add(slice), r.api.Tracker().Add(claim)))
	return testpod.Using(testpod.New("a", container), "x")
}

// failClaims has the API server fail so many requests for a claim.
func (r *rig) failClaims(times int, err error) {
	r.api.PrependReactor("get", "resourceclaims", func(clienttesting.Action) (bool, runtime.Object, error) {
		times--
		return times >= 0, nil, err
	})
}

func TestOnlyTheFlagRefusesAPodThatIsFarFromItsClaim(t *testing.T) {
	for _, alignClaims := range []bool{false, true} {
		r := newRig(t, func(r *rig) { r.alignClaims = alignClaims })
		r.add(testpod.New("fills node 1", "cpu=4 memory=1Gi"))
		expect.Equal(t, r.ask(lifecycle.AddOperation, r.withNICOnNode1(smaller)).Admit, !alignClaims)
	}
}

func TestAnAPIServerThatFailsCostsOnlyTheAlignment(t *testing.T) {
	forbidden := apierrors.NewForbidden(resourceapi.Resource("resourceclaims"), "x", errors.New("no relationship found"))
	for _, test := range []struct {
		times int
		err   error
		want  string
	}{
		{0, nil, "4 1"},
		{2, forbidden, "4 1"},
		{1000, forbidden, "1 1"},
		{1, errors.New("connection refused"), "1 1"},
	} {
		r := newRig(t)
		r.failClaims(test.times, test.err)
		r.add(r.withNICOnNode1(smaller))
		expect.Equal(t, r.held(), test.want)
	}
}

func TestAPodWithNothingToAlignDoesNotWaitForTheAPIServer(t *testing.T) {
	r := newRig(t)
	r.add(r.withNICOnNode1("burstable cpu=1"))
	for _, action := range r.api.Actions() {
		t.Errorf("it asked to %s %s", action.GetVerb(), action.GetResource().Resource)
	}
}

func TestASharedLocalRequestFollowsAResize(t *testing.T) {
	for _, format := range []string{"burstable cpu=%dm", "cpu=%dm memory=1Gi"} {
		r := newRig(t, func(r *rig) {
			r.berthConfig = filepath.Join(r.dir, "classes.yaml")
			classes := "{defaultClass: local, classes: [{name: local, cpus: shared-local}]}"
			expect.NoError(t, os.WriteFile(r.berthConfig, []byte(classes), 0o600))
		})
		r.add(r.withNICOnNode1(fmt.Sprintf(format, 1500)))
		after := fmt.Sprintf(format, 2500)
		expect.Equal(t, r.ask(lifecycle.ResizeOperation, testpod.Using(testpod.New("a", after), "x")).Admit, true)
		r.report(after, after)
		expect.Equal(t, fmt.Sprint(r.node.Snapshot().Usage().Local), "[{1 2500}]")
	}
}
