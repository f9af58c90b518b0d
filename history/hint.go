package history

import (
	"errors"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// hintOutcomeOf returns why the hint of a refused pod was ignored, or "" if that is not known.
func hintOutcomeOf(e entry) ledger.HintOutcome {
	request := e.refusal.Pod
	if request.Hint == "" || e.refusal.Kind != ledger.AdmissionEnded {
		return ""
	}
	// A pod that asks for nothing always fits, so its plan shows whether the node accepts the hint at all.
	empty := &ledger.Pod{UID: request.UID, Namespace: request.Namespace, Hint: request.Hint}
	planned, err := placement.View(*e.view.Without(request.UID)).Admit(empty)
	if err != nil {
		return ""
	}
	switch planned.HintOutcome {
	case ledger.HintsOff, ledger.HintMalformed, ledger.HintForOtherPod:
		return planned.HintOutcome
	default:
	}
	if refusal, ok := errors.AsType[*ledger.Refusal](e.refusal.Err); ok && len(refusal.Free) > 0 {
		return ledger.HintUnavailable // there was no room anywhere
	}
	return ""
}
