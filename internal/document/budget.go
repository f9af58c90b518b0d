package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/berth/berth/internal/podspec"
)

// maxDepth is for nested values. It also ends an alias that contains itself.
const maxDepth = 1000

// limits bound a text both as it is written and with its aliases expanded.
type limits struct {
	bytes, values int
	of            string
}

var (
	fileLimits = limits{bytes: MaxSize, values: 8_000_000, of: "a file"}
	// yamlLimits are for a document that is not JSON, whose parser takes up to 700 bytes for each value.
	yamlLimits = limits{bytes: MaxSize, values: 500_000, of: "one document in YAML; JSON may have more"}
	// podLimits are for what a socket brings into a kubelet. The API server takes no object beyond 3 MiB.
	podLimits = limits{bytes: 4 << 20, values: 200_000, of: fmt.Sprintf("a pod of up to %d containers", podspec.MaxContainers)}
)

func (l limits) check(bytes, values int) error {
	switch {
	case bytes > l.bytes:
		return fmt.Errorf("beyond the limit of %d MiB for %s", l.bytes>>20, l.of)
	case values > l.values:
		return fmt.Errorf("beyond the limit of %d values for %s", l.values, l.of)
	default:
		return nil
	}
}

// admit is the check before parsing. In YAML and in JSON,
// each member of a list or a map needs one of the characters that it counts.
func (l limits) admit(text []byte) error {
	values := 0
	for _, indicator := range []byte(",-:?[{") {
		values += bytes.Count(text, []byte{indicator})
	}
	return l.check(len(text), values)
}

// A budget counts what a text's documents come to with their aliases expanded.
type budget struct {
	limits
	spentBytes, spentValues int
}

// spendOnYAML measures one document without expanding it.
func (b *budget) spendOnYAML(document []byte) error {
	if err := yamlLimits.admit(document); err != nil {
		return err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(document))
	var root yaml.Node
	if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	// Kubernetes' conversion would ignore the rest.
	if !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return errors.New(`more follows its end, without a line "---" between`)
	}
	if line := secondKind(&root); line > 0 {
		return fmt.Errorf(`line %d: a second kind, without a line "---" before its object`, line)
	}
	return b.spend(&root, 0)
}

// secondKind finds objects that have been joined, of which only the last would be read. It returns 0 if there is none.
func secondKind(root *yaml.Node) (line int) {
	if len(root.Content) == 0 || root.Content[0].Kind != yaml.MappingNode {
		return 0
	}
	var seen bool
	for pair := range slices.Chunk(root.Content[0].Content, 2) {
		if key := pair[0]; key.Value == "kind" {
			if seen {
				return key.Line
			}
			seen = true
		}
	}
	return 0
}

func sizeInJSON(text string) int {
	encoded, _ := json.Marshal(text) // a string always encodes
	return len(encoded) - len(`""`)
}

func (b *budget) spend(node *yaml.Node, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("line %d: nested beyond the limit of %d levels", node.Line, maxDepth)
	}
	if node.Kind == yaml.AliasNode {
		return b.spend(node.Alias, depth+1)
	}
	b.spentBytes += sizeInJSON(node.Value)
	if node.Kind == yaml.MappingNode {
		b.spentValues += len(node.Content) / 2
	} else {
		b.spentValues += len(node.Content)
	}
	if err := b.check(b.spentBytes, b.spentValues); err != nil {
		return fmt.Errorf("its aliases expand %w", err)
	}
	for _, member := range node.Content {
		if err := b.spend(member, depth+1); err != nil {
			return err
		}
	}
	return nil
}
