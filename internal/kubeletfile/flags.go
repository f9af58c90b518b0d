package kubeletfile

// A kubelet's flags override its configuration, and each distribution has its own place for them. Berth reads none
// of those places. It only looks for the flags' names, so that it never gives an answer that ignores one.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth/internal/document"
)

var (
	policyFlags = flagPattern(`(?:cpu|memory|topology)-manager-(?:policy-options|policy|scope)|` +
		`reserved-(?:cpus|memory)|(?:kube|system)-reserved`)
	// OpenShift's autoSizingReserved has a script choose systemReserved.
	totalsFlags = flagPattern(`max-pods|pods-per-core|eviction-hard|config-dir|autoSizingReserved`)
)

// flagPattern matches the names as --name, as name=value, as a key, or as kubeadm's {name: name, value: ...}.
// The text is JSON, in which a ConfigMap's entry is escaped.
func flagPattern(names string) *regexp.Regexp {
	return regexp.MustCompile(`--(` + names + `)\b|(?:["\s]|\\n)(` + names + `)(?:[\\"' ]*[:=]|(?:\W|\\n)+value\b)`)
}

func firstMatch(flags *regexp.Regexp, text []byte) string {
	groups := flags.FindSubmatch(text)
	if groups == nil {
		return ""
	}
	return string(groups[1]) + string(groups[2])
}

// around returns the text of the documents without the known fields of the configuration, which may be nil.
func around(body json.RawMessage, documents []json.RawMessage) (rest []byte) {
	for _, data := range documents {
		rest = append(rest, bytes.Replace(data, body, nil, 1)...)
	}
	keys, _ := document.Decode[object](body) // whoever reads the fields reports that
	for _, name := range unknownAmong(keys) {
		rest = fmt.Appendf(rest, "%q:%s", name, keys[name])
	}
	return rest
}

func unknownAmong(keys object) []string {
	isKnown := func(name string) bool {
		return name == "apiVersion" || name == "kind" || document.HasField[v1beta1.KubeletConfiguration](name)
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(keys)), isKnown)
}

// UnknownFields returns the fields that are misspelt, or are newer than this program. It looks at the top level, and
// into reservedMemory.
func (c Config) UnknownFields() []string {
	keys, _ := document.Decode[object](c.JSON) // whoever reads the fields reports that
	names := unknownAmong(keys)
	_, nested, _ := document.DecodeLenient[[]v1beta1.MemoryReservation](keys["reservedMemory"])
	for _, field := range nested {
		names = append(names, "reservedMemory"+field.FieldPath())
	}
	return names
}
