package scenario

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
)

// Result is the outcome of one step, and the state after it.
type Result struct {
	Step    int    `json:"step"`
	Verb    string `json:"verb"`
	Subject string `json:"subject,omitempty"`
	OK      bool   `json:"ok"`
	*Failure
	Shared   string                        `json:"shared"`
	Pods     map[string]map[string]Holding `json:"pods"`
	PodLevel map[string]Holding            `json:"podLevel,omitempty"`
	Phases   map[string]string             `json:"phases"`
	Classes  map[string]string             `json:"classes,omitempty"`
	Answer
	// Unmet are the step's expectations that do not hold, if the scenario is judged.
	Unmet    []string         `json:"unmet,omitempty"`
	Snapshot *ledger.Snapshot `json:"-"`
}

// Answer is what only some verbs report.
type Answer struct {
	RunsOn     *string  `json:"runsOn,omitempty"`
	Displaced  []string `json:"displaced,omitzero"`
	Nodes      string   `json:"nodes,omitempty"`
	EverFits   *bool    `json:"everFits,omitempty"`
	Unsuitable []int    `json:"unsuitable,omitzero"`
	Victims    []string `json:"victims,omitzero"`
}

// Failure says why a step was refused.
type Failure struct {
	Reason    string `json:"reason"`
	Retryable bool   `json:"retryable"`
	Message   string `json:"message"`
}

// Holding is what a container, or a pod as a whole, has to itself.
type Holding struct {
	CPUs    string                       `json:"cpus"`
	Mems    string                       `json:"mems"`
	Devices map[v1.ResourceName][]string `json:"devices"`
}

// Replay runs the steps on a node with a temporary state folder, and reports each. A refusal is a
// result, and no error. After each step it checks the ledger's invariants.
func (s *Scenario) Replay(ctx context.Context, report func(Result) error) (err error) {
	dir, err := os.MkdirTemp("", "berth")
	if err != nil {
		return err
	}
	w := &world{
		dir: dir, clock: testingclock.NewFakeClock(time.Now()), config: s.config,
		names:      names{uids: map[string]types.UID{}, byUID: map[types.UID]string{}},
		behaviours: map[v1.ResourceName]berthtest.PluginBehavior{},
		locator:    locator{paths: map[v1.ResourceName]pathsByID{}},
	}
	defer func() { err = errors.Join(err, w.close(), os.RemoveAll(dir)) }()
	ctx = klog.NewContext(ctx, klog.Logger{}) // the results say all that the log would
	if err := w.open(ctx); err != nil {
		return err
	}
	for i, step := range s.steps {
		failure, err := asFailure(step.run(ctx, w))
		if err == nil {
			err = w.node.Snapshot().Check()
		}
		if err != nil {
			return fmt.Errorf("step %d: %s: %w", i+1, step.verb, err)
		}
		result := w.result(step)
		result.Step, result.OK, result.Failure = i+1, failure == nil, failure
		if step.expectation != nil {
			result.Unmet = step.expectation.judge(result, w.config.Machine)
		}
		if err := report(result); err != nil {
			return err
		}
	}
	return nil
}

// asFailure tells the node's answers from faults in the replay itself.
func asFailure(err error) (*Failure, error) {
	if refusal, ok := errors.AsType[*berth.Refusal](err); ok {
		return &Failure{Reason: string(refusal.Reason), Retryable: refusal.Retryable, Message: refusal.Error()}, nil
	}
	if resize, ok := errors.AsType[*berth.ResizeRequiredError](err); ok {
		return &Failure{Reason: "ResizeRequired", Message: resize.Error()}, nil
	}
	if errors.Is(err, berth.ErrNotFound) {
		return &Failure{Reason: "NotFound", Message: err.Error()}, nil
	}
	return nil, err
}

func (w *world) result(s step) Result {
	result := Result{
		Verb: s.verb, Subject: s.subject, Snapshot: w.node.Snapshot(), Shared: w.node.SharedCPUs().String(),
		Pods: map[string]map[string]Holding{}, PodLevel: map[string]Holding{}, Phases: map[string]string{},
		Classes: map[string]string{},
	}
	for _, pod := range w.node.Snapshot().Pods() {
		name := w.names.byUID[pod.UID]
		result.Pods[name], result.Phases[name] = map[string]Holding{}, pod.Phase().String()
		for _, c := range pod.Containers {
			if !c.Mems.IsEmpty() {
				c.Mems = w.node.Snapshot().Allocatable().MemsOf(pod, &c)
			}
			result.Pods[name][c.Name] = holdingOf(c.Assignment)
		}
		if pod.Class != nil {
			result.Classes[name] = pod.Class.Name
		}
		if pod.PodLevel != nil {
			result.PodLevel[name] = holdingOf(pod.PodLevel.Assignment)
		}
	}
	result.Answer, w.answer = w.answer, Answer{}
	return result
}

func holdingOf(a ledger.Assignment) Holding {
	holding := Holding{CPUs: a.CPUs.String(), Mems: a.Mems.String(), Devices: map[v1.ResourceName][]string{}}
	for _, grant := range a.Devices {
		holding.Devices[grant.Resource] = grant.IDs()
	}
	return holding
}
