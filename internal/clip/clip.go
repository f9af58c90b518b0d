// Package clip bounds the text that comes from pods, plugins and hosts.
package clip

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	// maxName is more than any name that Kubernetes allows.
	maxName = 512
	// MaxCause is for what a plugin or a host says.
	MaxCause = 1024
	// MaxMessage is for a whole message, which may quote such causes.
	MaxMessage = 4096
)

// Error returns an error that wraps err, with a text within MaxCause.
func Error(err error) error {
	if err == nil || len(err.Error()) <= MaxCause {
		return err
	}
	return clipped{err}
}

type clipped struct{ cause error }

func (c clipped) Error() string { return Text(c.cause.Error(), MaxCause) }

func (c clipped) Unwrap() error { return c.cause }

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
