// Package scenario reads scenarios, and replays them on a real Node. docs/scenarios.md has the format.
package scenario

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/berth/berth"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/machines"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/kubeletconfig"
)

// ErrMalformed is wrapped by every error that is the scenario's fault.
var ErrMalformed = command.BadInput(errors.New("malformed scenario"))

// Scenario is a machine, a configuration and a list of steps, all checked.
type Scenario struct {
	config berth.Config
	steps  []step
}

type file struct {
	setup

	About document.Text     `json:"about"`
	Steps []json.RawMessage `json:"steps"`
}

// A setup describes a node, at the start or for a restart.
type setup struct {
	Machine json.RawMessage `json:"machine"`
	Config  json.RawMessage `json:"config"`
	Berth   json.RawMessage `json:"berth"`
}

// applyTo returns the configuration with the parts that the setup has.
func (s setup) applyTo(config berth.Config, dir string) (_ berth.Config, err error) {
	machine, classes := config.Machine, config.Classes
	if !absent(s.Machine) {
		if machine, err = machines.Parse(s.Machine, dir); err != nil {
			return config, fmt.Errorf("machine: %w", err)
		}
	}
	if !absent(s.Config) {
		if config, err = kubeletconfig.Parse(s.Config); err != nil {
			return config, fmt.Errorf("config: %w", err)
		}
	}
	if !absent(s.Berth) {
		if classes, err = berthconfig.Parse(s.Berth); err != nil {
			return config, fmt.Errorf("berth: %w", err)
		}
	}
	config.Machine = machine
	config.Classes = classes
	return config, nil
}

// Load reads and checks a whole scenario. An error names the step and the field.
func Load(path string) (*Scenario, error) {
	text, err := document.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	s, err := parse(text, filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("%w %s: %w", ErrMalformed, path, err)
	}
	return s, nil
}

func parse(text []byte, dir string) (*Scenario, error) {
	documents, err := document.Split(text)
	if err != nil {
		return nil, err
	}
	if len(documents) != 1 {
		return nil, fmt.Errorf("the file has %d documents, and a scenario is one", len(documents))
	}
	f, err := document.DecodeStrict[file](documents[0])
	if err != nil {
		return nil, err
	}
	if absent(f.Machine) {
		return nil, errors.New("machine: required")
	}
	s := &Scenario{}
	if s.config, err = f.applyTo(berth.Config{}, dir); err != nil {
		return nil, err
	}
	if f.Steps == nil {
		return nil, errors.New("steps: required")
	}
	for i, raw := range f.Steps {
		step, err := parseStep(raw, dir)
		if err != nil {
			return nil, fmt.Errorf("step %d: %w", i+1, err)
		}
		s.steps = append(s.steps, step)
	}
	return s, nil
}

func absent(raw json.RawMessage) bool { return raw == nil || string(raw) == "null" }

func parseStep(raw json.RawMessage, dir string) (step, error) {
	keys, err := document.DecodeStrict[map[string]json.RawMessage](raw)
	if err != nil {
		return step{}, err
	}
	expect := keys["expect"]
	delete(keys, "expect")
	names := slices.Sorted(maps.Keys(keys))
	for _, name := range names {
		if verbs[name] == nil {
			return step{}, fmt.Errorf("%q is not one of the verbs %q", name, slices.Sorted(maps.Keys(verbs)))
		}
	}
	if len(names) != 1 {
		return step{}, fmt.Errorf("a step has one verb, and this has %q", names)
	}
	parse, argument := verbs[names[0]], keys[names[0]]
	s, err := parse(argument, dir)
	if err != nil {
		return step{}, fmt.Errorf("%s: %w", names[0], err)
	}
	// Only the text is kept until the step runs, since a few bytes can describe a machine of many megabytes.
	s.run = func(ctx context.Context, w *world) error {
		again, err := parse(argument, dir)
		if err != nil {
			return err
		}
		return again.run(ctx, w)
	}
	s.verb = names[0]
	s.expect = expect
	return s, nil
}
