package render

import (
	"fmt"
	"io"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
)

// Plan is where some pods would go. The JSON names are the output of berth plan.
type Plan struct {
	Pods    []Placement `json:"pods"`
	Shared  string      `json:"shared,omitempty"`
	Notices []string    `json:"-"`
}

// Placement is one pod's places, or its refusal. A finished pod has neither.
type Placement struct {
	Namespace  string  `json:"namespace"`
	Name       string  `json:"name"`
	OK         bool    `json:"ok"`
	Reason     string  `json:"reason,omitempty"`
	Message    string  `json:"message,omitempty"`
	PodLevel   *Place  `json:"podLevel,omitempty"`
	Containers []Place `json:"containers,omitempty"`
}

// Place is what a container, or a pod as a whole, has to itself.
type Place struct {
	Name    string                       `json:"name,omitempty"`
	CPUs    string                       `json:"cpus"`
	Mems    string                       `json:"mems"`
	Devices map[v1.ResourceName][]string `json:"devices,omitempty"`
}

// NewPlacement takes a nil refusal for a pod that fits.
func NewPlacement(pod *v1.Pod, grant berth.Grant, refusal *berth.Refusal) Placement {
	p := Placement{Namespace: pod.Namespace, Name: pod.Name, OK: refusal == nil}
	if refusal != nil {
		p.Reason, p.Message = string(refusal.Reason), refusal.Error()
	}
	if whole := grant.PodLevel(); whole.CPUs.Size()+whole.Mems.Size() > 0 {
		p.PodLevel = &Place{CPUs: whole.CPUs.String(), Mems: whole.Mems.String()}
	}
	for _, c := range grant.Containers() {
		p.Containers = append(p.Containers, Place{c.Container, c.CPUs.String(), c.Mems.String(), c.Devices})
	}
	return p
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

// Placements writes a row for each container, and then each refusal in full.
func Placements(out io.Writer, plan Plan) error {
	rows := [][]string{{"NAMESPACE", "POD", "CONTAINER", "CPUS", "MEMS", "DEVICES"}}
	for _, pod := range plan.Pods {
		add := func(name string, p Place) {
			rows = append(rows, []string{pod.Namespace, pod.Name, name, p.CPUs, p.Mems, devices(p.Devices)})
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
	err := table(out, "", rows)
	for _, pod := range plan.Pods {
		if err == nil && !pod.OK {
			_, err = fmt.Fprintf(out, "\n%s\n", Printable(pod.Message))
		}
	}
	return err
}
