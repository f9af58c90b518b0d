package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

func TestOnlyAnAgentThatPlacesPodsFollowsHints(t *testing.T) {
	for _, follows := range []bool{false, true} {
		o := options{node: "node", publish: true, followHints: follows}
		expect.NoError(t, o.validate(nil))
		expect.Equal(t, o.daemon() == publisherDaemon, !follows)
		config, err := nodeConfig(t.Context(), o)
		expect.NoError(t, err)
		expect.Equal(t, config.FollowHints, follows)
	}
	err := options{node: "node", observe: true, followHints: true}.validate(nil)
	expect.Equal(t, strings.Contains(fmt.Sprint(err), "--follow-hints is not for --observe"), true)
}
