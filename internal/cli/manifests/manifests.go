// Package manifests reads the pods out of the Kubernetes manifests that people have, as those pods will run.
package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/podspec"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// maxNesting is for lists within lists. Each level holds a copy of those within it.
const maxNesting = 5

// A Query says what to read.
type Query struct {
	// Paths are files and folders.
	Paths []string
	Stdin io.Reader
	// Namespace is for the objects that name none.
	Namespace string
	// MaxPods is the limit on all the workloads' replicas together.
	MaxPods int
}

// Input is what the manifests hold. Call Admit before using the workloads' pods.
type Input struct {
	// Workloads are in the order in which their pods are to be placed.
	Workloads []*Workload
	Objects
	// Notices say what was passed over. NotJudged names the objects that make pods, which are missing from Workloads.
	Notices, NotJudged []string
	// NotScheduled names the fields of DRA's objects that are not known, and that only a scheduler would heed.
	NotScheduled []string
}

// Read goes through the files in order. Every error is the input's fault, and starts with the place of the fault.
func Read(query Query) (*Input, error) {
	r := reader{Query: query, skippedKinds: sets.New[string]()}
	for _, path := range query.Paths {
		if err := r.readPath(path); err != nil {
			return nil, err
		}
	}
	if r.documents == 0 {
		return nil, fmt.Errorf("%s: there is no manifest in it", strings.Join(query.Paths, ", "))
	}
	r.noteSkippedKinds()
	if err := r.chooseWorkloads(); err != nil {
		return nil, err
	}
	if r.Workloads == nil && r.NotJudged == nil {
		r.Notices = append(r.Notices, "there are no pods to place")
	}
	return &r.Input, nil
}

type reader struct {
	Query
	Input

	sources []source
	// kept has one pod of each workload.
	kept         podspec.Batch
	autoscalers  []autoscaler
	skippedKinds sets.Set[string]
	documents    int
	nesting      int
}

func (r *reader) notice(where, text string) { r.Notices = append(r.Notices, where+": "+text) }

func (r *reader) readPath(path string) error {
	if path == Stdin {
		text, err := io.ReadAll(io.LimitReader(r.Stdin, document.MaxSize+1))
		if err != nil {
			return fmt.Errorf("standard input: %w", err)
		}
		return r.readText("standard input", text)
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return r.readFile(path)
	}
	// The trailing separator makes the walk follow a folder that is a link.
	root := strings.TrimSuffix(path, string(filepath.Separator)) + string(filepath.Separator)
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch hidden := path != root && err == nil && strings.HasPrefix(entry.Name(), "."); {
		case hidden && entry.IsDir():
			return fs.SkipDir
		case err != nil || hidden || entry.IsDir() || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			return err
		default:
			return r.readFile(path)
		}
	})
}

func (r *reader) readFile(path string) error {
	text, err := document.ReadFile(path)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", path, cause.Err)
	} else if err != nil {
		return err
	}
	return r.readText(path, text)
}

func (r *reader) readText(name string, text []byte) error {
	documents, err := document.Split(text)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	r.documents += len(documents)
	for i, data := range documents {
		if err := r.readObject(fmt.Sprintf("%s: document %d", name, i+1), data, schema.GroupVersionKind{}); err != nil {
			return err
		}
	}
	return nil
}

// An object is one of the manifests.
type object struct {
	where string
	schema.GroupVersionKind
	data json.RawMessage
}

// readObject is given the kind that a typed list implies, since its items leave theirs out.
func (r *reader) readObject(where string, data json.RawMessage, kind schema.GroupVersionKind) error {
	var items []json.RawMessage
	if json.Unmarshal(data, &items) == nil {
		return r.readItems(where, items, kind)
	}
	head, err := document.Decode[struct {
		APIVersion string          `json:"apiVersion"`
		Kind       string          `json:"kind"`
		Items      json.RawMessage `json:"items"`
	}](data)
	if head.Kind != "" {
		kind = schema.FromAPIVersionAndKind(head.APIVersion, head.Kind)
	}
	switch itemKind, isList := strings.CutSuffix(kind.Kind, "List"); {
	case err != nil:
	case kind.Kind == "":
		err = errors.New("kind: required")
	case isList && head.Items != nil:
		if items, err = document.Decode[[]json.RawMessage](head.Items); err == nil {
			return r.readItems(where, items, kind.GroupVersion().WithKind(itemKind))
		}
		err = fmt.Errorf("items: %w", err)
	case kinds[canonical(kind.GroupKind())] != nil:
		err = r.addWorkloads(object{where, kind, data})
	default:
		err = r.addOther(object{where, kind, data})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", where, err)
	}
	return nil
}

func (r *reader) readItems(where string, items []json.RawMessage, kind schema.GroupVersionKind) error {
	if r.nesting == maxNesting {
		return fmt.Errorf("%s: lists are nested beyond the limit of %d levels", where, maxNesting)
	}
	r.nesting++
	defer func() { r.nesting-- }()
	for i, item := range items {
		if err := r.readObject(fmt.Sprintf("%s, item %d", where, i+1), item, kind); err != nil {
			return err
		}
	}
	return nil
}
