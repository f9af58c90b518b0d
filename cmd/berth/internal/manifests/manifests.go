// Package manifests reads the pods out of the Kubernetes manifests that people have.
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

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/podspec"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// maxNesting is for lists within lists. Each level holds a copy of those within it.
const maxNesting = 5

// Read returns the pods in the files and folders, in order, and notices of what it has passed over.
// Every error is the input's fault, and starts with the place of the fault.
func Read(paths []string, stdin io.Reader) (pods []*v1.Pod, notices []string, err error) {
	r := reader{stdin: stdin}
	for _, path := range paths {
		if err := r.readPath(path); err != nil {
			return nil, nil, err
		}
	}
	if r.documents == 0 {
		return nil, nil, fmt.Errorf("%s: there is no manifest in it", strings.Join(paths, ", "))
	}
	pods, err = r.pods()
	return pods, r.notices, err
}

type reader struct {
	stdin     io.Reader
	sources   []source
	kept      podspec.Batch // has one pod of each source
	notices   []string
	documents int
	nesting   int
}

func (r *reader) notice(where, text string) { r.notices = append(r.notices, where+": "+text) }

func (r *reader) readPath(path string) error {
	if path == Stdin {
		text, err := io.ReadAll(io.LimitReader(r.stdin, document.MaxSize+1))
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
		if err := r.readObject(fmt.Sprintf("%s: document %d", name, i+1), data, ""); err != nil {
			return err
		}
	}
	return nil
}

// readObject is given the kind that a typed list implies, since its items leave theirs out.
func (r *reader) readObject(where string, data json.RawMessage, kind string) error {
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
		kind = head.Kind
	}
	group, _, grouped := strings.Cut(head.APIVersion, "/")
	decode, known := kinds[kind]
	switch itemKind, isList := strings.CutSuffix(kind, "List"); {
	case err != nil:
	case kind == "":
		err = errors.New("kind: required")
	case isList && head.Items != nil:
		if items, err = document.Decode[[]json.RawMessage](head.Items); err == nil {
			return r.readItems(where, items, itemKind)
		}
		err = fmt.Errorf("items: %w", err)
	case !known || grouped && !slices.Contains([]string{"apps", "batch", "extensions"}, group):
		r.notice(where, fmt.Sprintf("skipping kind %.100s", strings.TrimSpace(kind+" "+head.APIVersion)))
	default:
		err = r.add(where, kind, decode, data)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", where, err)
	}
	return nil
}

func (r *reader) readItems(where string, items []json.RawMessage, kind string) error {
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
