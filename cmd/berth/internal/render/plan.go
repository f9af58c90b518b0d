package render

import (
	"fmt"
	"io"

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

// Place is what a container, or a pod as a whole, has to itself.
type Place struct {
	Name    string              `json:"name,omitempty"`
	CPUs    string              `json:"cpus"`
	Mems    string              `json:"mems"`
	Devices map[string][]string `json:"devices,omitempty"`

	Alignment Alignment `json:"alignment,omitzero"`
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

// Placements writes a row for each container, the picture, and then each refusal in full.
func Placements(out io.Writer, plan Plan, picture *Picture) error {
	rows := [][]string{{"NAMESPACE", "POD", "CLASS", "CONTAINER", "CPUS", "MEMS", "DEVICES", "ALIGNMENT"}}
	for _, pod := range plan.Pods {
		add := func(name string, p Place) {
			row := []string{pod.Namespace, pod.Name, pod.Class, name, p.CPUs, p.Mems, devices(p.Devices)}
			rows = append(rows, append(row, p.Alignment.String()))
		}
		switch {
		case !pod.OK:
			add("(refused)", Place{})
		case pod.Containers == nil:
			add("(finished)", Place{})
		case pod.PodLevel != nil:
			add("(pod)", *pod.PodLevel)
		}
		for _, c := range pod.Containers {
			add(c.Name, c)
		}
	}
	err := table(out, "", append(withoutUnused("CLASS", rows), nil))
	if err == nil {
		err = picture.Draw(out, plan.state)
	}
	for _, pod := range plan.Pods {
		if err == nil && !pod.OK {
			_, err = fmt.Fprintf(out, "\n%s\n", Printable(pod.Message))
		}
	}
	return err
}
