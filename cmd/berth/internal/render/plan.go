package render

import (
	"fmt"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth/berth/api/v1"
)

// Plan is where some pods would go. The JSON names are the output of berth plan.
type Plan struct {
	Pods   []Placement `json:"pods"`
	Shared string      `json:"shared,omitempty"`

	state *berthv1.State // afterwards
}

// Placement is one pod's places, or its refusal. A finished pod has neither.
type Placement struct {
	Namespace  string  `json:"namespace"`
	Name       string  `json:"name"`
	Class      string  `json:"class,omitempty"`
	OK         bool    `json:"ok"`
	Reason     string  `json:"reason,omitempty"`
	Message    string  `json:"message,omitempty"`
	PodLevel   *Place  `json:"podLevel,omitempty"`
	Containers []Place `json:"containers,omitempty"`
}

// NewPlan takes a verdict for each pod.
func NewPlan(pods []*v1.Pod, reply *berthv1.FitResponse) (Plan, error) {
	if len(reply.GetVerdicts()) != len(pods) {
		return Plan{}, fmt.Errorf("the node gave %d verdicts for %d pods", len(reply.GetVerdicts()), len(pods))
	}
	plan := Plan{Pods: make([]Placement, len(pods)), Shared: reply.GetState().GetCapacity().GetSharedCpus(), state: reply.GetState()}
	for i, verdict := range reply.GetVerdicts() {
		refusal := verdict.GetRefusal()
		p := Placement{
			Namespace: pods[i].Namespace,
			Name:      pods[i].Name,
			Class:     verdict.GetClass(),
			OK:        refusal == nil,
			Reason:    refusal.GetReason(),
			Message:   refusal.GetMessage(),
		}
		for _, given := range verdict.GetPlaces() {
			place := Place{Name: given.GetContainer(), CPUs: given.GetCpus(), Mems: given.GetMems(), Devices: map[string][]string{}}
			place.Alignment = alignmentOf(given.GetAlignment())
			for _, entry := range given.GetDevices() {
				place.Devices[entry.GetResourceName()] = entry.GetDeviceIds()
			}
			if place.Name == "" {
				p.PodLevel = &place
			} else {
				p.Containers = append(p.Containers, place)
			}
		}
		plan.Pods[i] = p
	}
	return plan, nil
}

// Refused counts the pods that do not fit.
func (p Plan) Refused() (count int) {
	for _, pod := range p.Pods {
		if !pod.OK {
			count++
		}
	}
	return count
}

// Text has a row for each container, the picture, and then each refusal in full.
func (p Plan) Text(picture *Picture) string {
	rows := [][]string{{"NAMESPACE", "POD", "CLASS", "CONTAINER", "CPUS", "MEMS", "DEVICES", "ALIGNMENT"}}
	var refusals strings.Builder
	for _, pod := range p.Pods {
		add := func(name string, place Place) {
			row := place.row(pod.Namespace, pod.Name, pod.Class, name)
			rows = append(rows, append(row, place.Alignment.String()))
		}
		switch {
		case !pod.OK:
			add("(refused)", Place{})
			fmt.Fprintf(&refusals, "\n%s\n", Printable(pod.Message))
		case pod.Containers == nil:
			add("(finished)", Place{})
		case pod.PodLevel != nil:
			add("(pod)", *pod.PodLevel)
		}
		for _, c := range pod.Containers {
			add(c.Name, c)
		}
	}
	return table("", withoutUnused("CLASS", rows)) + "\n" + picture.Draw(p.state) + refusals.String()
}

// Counts say how many copies of some pods fit. The JSON names are the output of berth plan --count.
type Counts struct {
	Pods []Count `json:"pods"`
}

// Count is for one pod by itself.
type Count struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Count is nil for a pod that holds nothing, of which only the scheduler's totals limit the copies.
	Count *int `json:"count"`
	// Next is the refusal of one more.
	Next string `json:"next,omitempty"`
}

// Text has a row for each pod, and then the refusals.
func (c Counts) Text() string {
	rows := [][]string{{"NAMESPACE", "POD", "COPIES THAT FIT"}}
	var refusals strings.Builder
	for _, pod := range c.Pods {
		count := "any number: it has nothing of its own"
		if pod.Count != nil {
			count = strconv.Itoa(*pod.Count)
		}
		rows = append(rows, []string{pod.Namespace, pod.Name, count})
		if pod.Next != "" {
			fmt.Fprintf(&refusals, "\nOne more is refused: %s\n", Printable(pod.Next))
		}
	}
	return table("", rows) + refusals.String()
}
