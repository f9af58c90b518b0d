package scenario

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

type step struct {
	verb    string
	subject string // what the step is about, for people
	run     func(context.Context, *world) error
	// expect is read only for a scenario that is judged.
	expect      json.RawMessage
	expectation *expectation
}

// A parser checks a verb's argument. Paths in it are relative to dir.
type parser func(argument json.RawMessage, dir string) (step, error)

var verbs = map[string]parser{
	"admit":   withPod((*world).admit),
	"release": withName((*world).release),
	"active":  parseActive,
	"start":   parseStart,
	"stop":    withName((*world).stop),
	"advance": parseAdvance,
	"restart": parseRestart,
	"devices": parseDevices,
	"plugin":  parsePlugin,
	"fit":     parseFit,
	"preempt": withPod((*world).preempt),
	"resize":  withPod((*world).resize),
}

func parsePod(argument json.RawMessage) (*v1.Pod, error) {
	pod, err := document.DecodeStrict[v1.Pod](argument)
	switch {
	case err != nil:
		return nil, err
	case pod.Kind != "" && pod.Kind != "Pod":
		return nil, fmt.Errorf("kind: %q is not Pod", pod.Kind)
	case pod.Name == "":
		return nil, errors.New("metadata.name: required")
	}
	pod.Namespace = cmp.Or(pod.Namespace, v1.NamespaceDefault)
	pod.UID = cmp.Or(pod.UID, types.UID(pod.Namespace+"/"+pod.Name))
	_, err = ledger.NewPod(&pod)
	return &pod, err
}

// withPod is the parser of a verb whose argument is a manifest.
func withPod(run func(*world, context.Context, *v1.Pod) error) parser {
	return func(argument json.RawMessage, _ string) (step, error) {
		pod, err := parsePod(argument)
		if err != nil {
			return step{}, err
		}
		return step{subject: pod.Name, run: func(ctx context.Context, w *world) error { return run(w, ctx, pod) }}, nil
	}
}

func (w *world) admit(ctx context.Context, pod *v1.Pod) error {
	_, err := w.node.Admit(ctx, pod)
	if err == nil {
		w.names.add(pod, w.node.Snapshot())
	}
	return err
}

func stringsOf(texts []document.Text) (all []string) {
	for _, text := range texts {
		all = append(all, string(text))
	}
	return all
}

func parseName(argument json.RawMessage) (string, error) {
	name, err := document.Decode[document.Text](argument)
	if err == nil && name == "" {
		err = errors.New("needs a value")
	}
	return string(name), err
}

// withName is the parser of a verb whose argument is a pod's name or a container's id.
func withName(run func(*world, context.Context, string) error) parser {
	return func(argument json.RawMessage, _ string) (step, error) {
		name, err := parseName(argument)
		return step{subject: name, run: func(ctx context.Context, w *world) error { return run(w, ctx, name) }}, err
	}
}

func (w *world) release(ctx context.Context, name string) error {
	return w.node.Release(ctx, w.names.uid(name))
}

func parseActive(argument json.RawMessage, _ string) (step, error) {
	texts, err := document.Decode[[]document.Text](argument)
	names := stringsOf(texts)
	return step{subject: strings.Join(names, ", "), run: func(ctx context.Context, w *world) error {
		h := host{running: w.running}
		for _, name := range names {
			h.active = append(h.active, w.names.uid(name))
		}
		return w.node.RemoveStaleState(ctx, h)
	}}, err
}

func parseStart(argument json.RawMessage, _ string) (step, error) {
	f, err := document.DecodeStrict[struct {
		Pod       document.Text `json:"pod"`
		Container document.Text `json:"container"`
		ID        document.Text `json:"id"`
	}](argument)
	err = cmp.Or(err, required("pod", f.Pod), required("container", f.Container), required("id", f.ID))
	return step{subject: fmt.Sprintf("%s/%s", f.Pod, f.Container), run: func(ctx context.Context, w *world) error {
		return w.start(ctx, berth.RunningContainer{Pod: w.names.uid(string(f.Pod)), Name: string(f.Container), ID: string(f.ID)})
	}}, err
}

func required(field string, value document.Text) error {
	if value == "" {
		return fmt.Errorf("%s: required", field)
	}
	return nil
}

func parseAdvance(argument json.RawMessage, _ string) (step, error) {
	text, err := parseName(argument)
	if err != nil {
		return step{}, err
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return step{}, fmt.Errorf("%q is not a duration such as 90s", text)
	}
	return step{subject: text, run: func(_ context.Context, w *world) error {
		w.clock.Step(duration)
		return nil
	}}, nil
}

func parseRestart(argument json.RawMessage, dir string) (step, error) {
	f, err := document.DecodeStrict[struct {
		setup

		Reboot bool `json:"reboot"`
	}](argument)
	if err == nil {
		_, err = f.applyTo(berth.Config{}, dir)
	}
	return step{run: func(ctx context.Context, w *world) (err error) {
		if err := w.close(); err != nil {
			return err
		}
		if w.config, err = f.applyTo(w.config, dir); err != nil {
			return err
		}
		if f.Reboot {
			w.boots, w.running = w.boots+1, nil
		}
		if err := w.open(ctx); err != nil {
			return err
		}
		w.answer.Displaced = []string{}
		for _, pod := range w.node.Report().Displaced {
			w.answer.Displaced = append(w.answer.Displaced, w.names.byUID[pod.UID])
		}
		return nil
	}}, err
}

func parseFit(argument json.RawMessage, _ string) (step, error) {
	f, err := document.DecodeStrict[struct {
		Pod        json.RawMessage `json:"pod"`
		Without    []document.Text `json:"without"`
		Candidates []int           `json:"candidates"`
		Selected   *int            `json:"selected"`
	}](argument)
	if err != nil {
		return step{}, err
	}
	if absent(f.Pod) {
		return step{}, errors.New("pod: required")
	}
	pod, err := parsePod(f.Pod)
	if err != nil {
		return step{}, fmt.Errorf("pod: %w", err)
	}
	var options []berth.PlaceOption
	if f.Selected != nil {
		if *f.Selected < 0 || *f.Selected >= topology.MaxNodes {
			return step{}, fmt.Errorf("selected: %d is outside 0 to %d", *f.Selected, topology.MaxNodes-1)
		}
		options = append(options, berth.OnNode(*f.Selected))
	}
	return step{subject: pod.Name, run: func(_ context.Context, w *world) error {
		query := berth.FitQuery{Candidates: f.Candidates}
		for _, name := range f.Without {
			query.Without = append(query.Without, w.names.uid(string(name)))
		}
		verdict, err := w.node.Fit(pod, query, options...)
		if w.answer.Unsuitable = append([]int{}, verdict.Unsuitable...); err != nil {
			return err
		}
		if w.answer.Nodes, w.answer.EverFits = verdict.Nodes.String(), &verdict.EverFits; verdict.Refusal != nil {
			return verdict.Refusal
		}
		return nil
	}}, nil
}

func (w *world) preempt(ctx context.Context, pod *v1.Pod) error {
	eviction, err := w.node.Preempt(ctx, pod, berth.PreemptQuery{})
	w.answer.Nodes, w.answer.Victims = eviction.Nodes.String(), []string{}
	for _, uid := range eviction.Victims {
		w.answer.Victims = append(w.answer.Victims, w.names.byUID[uid])
	}
	return err
}

func (w *world) resize(ctx context.Context, pod *v1.Pod) error {
	if _, err := w.node.Resize(ctx, pod); err != nil {
		return err
	}
	return w.node.ConfirmResize(ctx, pod)
}
