// Package berthconfig reads a BerthConfiguration: the file in which an administrator defines classes.
// docs/classes.md has the format.
package berthconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/planner"
)

const (
	apiVersion = "berth/v1alpha1"
	kind       = "BerthConfiguration"
)

// Follow sets a node's classes from a file, and has the node read that again while it runs.
// An empty path changes nothing.
func Follow(config *berth.Config, path string) error {
	if path == "" {
		return nil
	}
	classes, err := Load(path)
	if err != nil {
		return err
	}
	config.Classes = classes
	config.ReloadPolicies = func(_ context.Context, now planner.Config) (planner.Config, error) {
		text, err := document.ReadRegularFile(path)
		if err != nil {
			return now, err
		}
		if now.Classes, err = Parse(text); err != nil {
			return now, fmt.Errorf("%s: %w", path, err)
		}
		return now, nil
	}
	return nil
}

// Load reads a file as Parse does. An error names the file.
func Load(path string) (class.Config, error) { return document.Load(path, Parse) }

// Parse reads YAML or JSON, in which apiVersion and kind may be left out. An unknown or repeated field is an error.
// Whether a node's policies can serve the classes is for that node to say.
func Parse(text []byte) (class.Config, error) {
	documents, err := document.SplitStrict(text)
	switch {
	case err != nil:
		return class.Config{}, err
	case len(documents) == 0:
		// A file is empty for a moment when it is rewritten in place.
		return class.Config{}, errors.New(`empty, and so no ` + kind + `; for no classes, write "classes: []"`)
	case len(documents) > 1:
		return class.Config{}, fmt.Errorf("the file has %d documents, and a %s is one", len(documents), kind)
	}
	if err := checkHeader(documents[0]); err != nil {
		return class.Config{}, err
	}
	f, err := document.DecodeStrict[file](documents[0])
	if err != nil {
		return class.Config{}, err
	}
	config, err := f.config()
	if err != nil {
		return class.Config{}, fmt.Errorf("%w: %w", berth.ErrInvalidConfig, err)
	}
	return config, nil
}

// checkHeader goes first, since of another kind of file every field would be unknown.
func checkHeader(body []byte) error {
	h, err := document.Decode[metav1.TypeMeta](body)
	switch {
	case err != nil:
		return fmt.Errorf("not a %s: %w", kind, err)
	case cmp.Or(h.Kind, kind) != kind:
		return fmt.Errorf("kind: %.100q is not %q", h.Kind, kind)
	case cmp.Or(h.APIVersion, apiVersion) != apiVersion:
		return fmt.Errorf("apiVersion: %.100q is not %q", h.APIVersion, apiVersion)
	default:
		return nil
	}
}
