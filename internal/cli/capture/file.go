package capture

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/planner"
)

const (
	apiVersion = "berth/v1alpha1"
	kind       = "Capture"
)

// A file is JSON, so that it can be pasted into a bug report.
type file struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Time and Version, which is the command's, are for people.
	Time    string `json:"time"`
	Version string `json:"version"`
	View    []byte `json:"view"`
}

// Encode returns the file for a view.
func Encode(view *planner.View, version string) ([]byte, error) {
	encoded, err := view.Encode()
	if err != nil {
		return nil, err
	}
	now := time.Now().UTC().Format(time.RFC3339)
	text, err := json.MarshalIndent(file{apiVersion, kind, now, version, encoded}, "", "  ")
	return append(text, '\n'), err
}

// Parse reads what Encode wrote.
func Parse(text []byte) (*planner.View, error) {
	documents, err := document.Split(text)
	if err != nil || len(documents) != 1 {
		return nil, errors.New(`not a whole file from "berth capture"; a copy of sysfs, as from hwloc-gather-topology, goes to --sysfs`)
	}
	f, err := document.Decode[file](documents[0])
	switch {
	case err != nil:
		return nil, err
	case f.Kind != kind:
		return nil, fmt.Errorf("kind: %.100q is not %q", f.Kind, kind)
	case f.APIVersion != apiVersion:
		return nil, fmt.Errorf("apiVersion: %.100q is not %q", f.APIVersion, apiVersion)
	default:
		return planner.Decode(f.View)
	}
}
