// Package clip bounds the text that comes from pods, plugins and hosts.
package clip

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode/utf8"
)

// maxName is more than any name that Kubernetes allows.
const maxName = 512

// Name returns valid UTF-8 of at most 512 bytes. Different names stay different, and a valid one stays as it is.
func Name[S ~string](name S) S {
	if len(name) <= maxName && utf8.ValidString(string(name)) {
		return name
	}
	hash := sha256.Sum256([]byte(name))
	return S(fmt.Sprintf("%s~%x", Text(string(name), 100), hash[:8]))
}

// Text returns valid UTF-8 of at most so many bytes, which must be 100 or more. It cuts out the middle, since
// an error has its cause at the end.
func Text(text string, limit int) string {
	if len(text) > limit {
		note := fmt.Sprintf(" [%d bytes in all] ", len(text))
		keep := (limit - len(note)) / 2
		text = text[:keep] + note + text[len(text)-keep:]
	}
	return strings.ToValidUTF8(text, "")
}
