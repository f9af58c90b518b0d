package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/history"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
)

func hintTo(uid, cpus string) string {
	return fmt.Sprintf(`{"uid":%q,"places":[{"container":"c0","nodes":"1","cpus":%q,"mems":"1"}]}`, uid, cpus)
}

// admitWithHint returns the flags with which berth explain reads the history, the socket and a capture.
func admitWithHint(t *testing.T, followHints bool, hint, cpus string) (sources [][]string) {
	t.Helper()
	config := testnode.Config(t, testnode.Small)
	config.FollowHints = followHints
	node := testnode.Run(t, config)
	dir := t.TempDir()
	recorder, err := history.NewRecorder(node, history.Config{Dir: filepath.Join(dir, history.Folder)})
	expect.NoError(t, err)
	pod := testpod.New("pod", "memory=1Gi cpu="+cpus)
	pod.Annotations = map[string]string{planner.HintAnnotation: hint}
	_, refusal := node.Admit(t.Context(), pod)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	recorder.Run(ended)
	if refusal != nil {
		return [][]string{{"--history", dir}}
	}
	_, socket := testnode.Serve(t, node)
	file := filepath.Join(dir, "node.json")
	expectExit(t, 0, "capture", "--socket", socket, file)
	return [][]string{{"--history", dir}, {"--socket", socket}, {"--capture", file}}
}

func TestExplainSaysWhatBecameOfAHint(t *testing.T) {
	for _, c := range []struct {
		followHints               bool
		hint, cpus, outcome, text string
	}{
		{true, hintTo("pod", "7,15"), "2", "followed", "the scheduler chose"},
		{false, hintTo("pod", "7,15"), "2", "off", "does not follow hints"},
		{true, hintTo("original", "7,15"), "2", "other-pod", "another pod"},
		{true, "[]", "2", "malformed", "cannot be read"},
		{true, hintTo("pod", "0,8"), "2", "unavailable", "was not free"},
		// These are refused.
		{false, hintTo("pod", "7,15"), "9", "off", "does not follow hints"},
		{true, hintTo("original", "7,15"), "9", "other-pod", "another pod"},
		{true, "[]", "9", "malformed", "cannot be read"},
		{true, hintTo("pod", "3-7,12-15"), "9", "unavailable", "was not free"},
	} {
		t.Run(c.outcome+" with "+c.cpus+" CPUs", func(t *testing.T) {
			for _, source := range admitWithHint(t, c.followHints, c.hint, c.cpus) {
				args := append([]string{"explain", "pod"}, source...)
				text := expectExit(t, 0, args...)
				contains(t, text, planner.HintAnnotation, c.text)
				contains(t, expectExit(t, 0, append(args, "-o", "json")...), `"hint": "`+c.outcome+`"`, c.text)
				contains(t, strings.ReplaceAll(expectExit(t, 0, append(args, "-o", "yaml")...), `"`, ""), "hint: "+c.outcome)
				givesOtherCause := strings.Contains(text, "could have held") || strings.Contains(text, "afresh")
				if c.cpus == "2" && givesOtherCause != (c.outcome != "followed") {
					t.Errorf("%v: the planner's reasons belong only to a place that it chose:\n%s", source, text)
				}
			}
		})
	}
}

func TestExplainNamesNoHintForAPodWithoutOne(t *testing.T) {
	for _, cpus := range []string{"2", "9"} {
		for _, source := range admitWithHint(t, true, "", cpus) {
			text := expectExit(t, 0, append([]string{"explain", "pod", "-o", "json"}, source...)...)
			if strings.Contains(text, "hint") {
				t.Error(text)
			}
		}
	}
}
