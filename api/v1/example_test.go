package berthv1_test

import (
	"fmt"

	berthv1 "github.com/berth/berth/api/v1"
)

func ExampleState_Apply() {
	// A client gets these from Watch.
	events := []*berthv1.WatchResponse{
		{Event: &berthv1.WatchResponse_State{State: &berthv1.State{Revision: 7, Pods: []*berthv1.Pod{{Uid: "a", Cpus: "2-3"}}}}},
		{Event: &berthv1.WatchResponse_Change{Change: &berthv1.Change{Revision: 9, RemovedUids: []string{"a"}, Pods: []*berthv1.Pod{{Uid: "b", Cpus: "2-5"}}}}},
	}
	var now *berthv1.State
	for _, event := range events {
		now = now.Apply(event)
		for _, pod := range now.GetPods() {
			fmt.Println("at revision", now.GetRevision(), "pod", pod.GetUid(), "holds", pod.GetCpus())
		}
	}
	// Output:
	// at revision 7 pod a holds 2-3
	// at revision 9 pod b holds 2-5
}
