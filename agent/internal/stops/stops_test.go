package stops

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/agent/internal/apiclient"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
)

func TestOnlyALongStopThatIsUnderWayCounts(t *testing.T) {
	ago := func(d time.Duration) metav1.Time { return metav1.NewTime(time.Now().Add(-d)) }
	for name, c := range map[string]struct {
		grace, probeGrace int64
		deleted, exited   bool
		// killed is the age of the kubelet's event, if there is one. The container has run for 2 hours.
		killed time.Duration
		slow   bool
	}{
		"running":                   {grace: 3600},
		"deleted":                   {grace: 3600, deleted: true, slow: true},
		"deleted, the usual grace":  {grace: 30, deleted: true},
		"deleted, and has exited":   {grace: 3600, deleted: true, exited: true},
		"evicted":                   {grace: 3600, killed: time.Minute, slow: true},
		"failed a probe":            {grace: 30, probeGrace: 3600, killed: time.Minute, slow: true},
		"a stop that was given up":  {grace: 3600, killed: 90 * time.Minute},
		"the last container's stop": {grace: 36000, killed: 3 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			pod := testpod.New("pod", "")
			pod.Spec.TerminationGracePeriodSeconds = &c.grace
			pod.Spec.Containers[0].LivenessProbe = &v1.Probe{TerminationGracePeriodSeconds: &c.probeGrace}
			if c.deleted {
				pod.DeletionTimestamp = new(metav1.Now())
			}
			if !c.exited {
				running := v1.ContainerState{Running: &v1.ContainerStateRunning{StartedAt: ago(2 * time.Hour)}}
				pod.Status.ContainerStatuses = []v1.ContainerStatus{{Name: "c0", State: running}}
			}
			var events v1.EventList
			if c.killed != 0 {
				container := v1.ObjectReference{UID: pod.UID, FieldPath: "spec.containers{c0}"}
				events.Items = []v1.Event{{InvolvedObject: container, LastTimestamp: ago(c.killed)}}
			}
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				_ = json.NewEncoder(w).Encode(events) // the client notices
			}))
			defer server.Close()
			client, err := apiclient.New(&rest.Config{Host: server.URL})
			expect.NoError(t, err)
			expect.Equal(t, FindSlow(t.Context(), client, []*v1.Pod{pod}) != nil, c.slow)
		})
	}
}
