// Package expect has the assertions that tests share. Each ends the test if it fails.
package expect

import (
	"errors"
	"strings"
	"time"
)

// WaitBudget is how long a test waits for what must happen, however busy the machine.
const WaitBudget = time.Minute

// T is what *testing.T and *rapid.T have in common.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// NoError fails for any error.
func NoError(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Equal fails unless got is want.
func Equal[V comparable](t T, got, want V) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// ErrorAs fails unless err wraps an E, and returns that.
func ErrorAs[E error](t T, err error) E {
	t.Helper()
	wrapped, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("got %v, want a %T", err, wrapped)
	}
	return wrapped
}

// Mentions fails unless an error's text has each of the phrases.
func Mentions(t T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Fatalf("%v does not say %q", err, phrase)
		}
	}
}

// Eventually polls until a condition holds.
func Eventually(t T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(WaitBudget); !holds(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
