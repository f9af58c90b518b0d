package main

import (
	"archive/tar"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withPrograms makes each program a file that says its own name and architecture.
func withPrograms(t *testing.T, modified time.Time, mode os.FileMode) options {
	t.Helper()
	o := options{dir: t.TempDir(), arches: []string{"amd64", "arm64"}, version: "1.2.3", commit: "abc"}
	for _, arch := range o.arches {
		dir := filepath.Join(o.dir, "linux-"+arch)
		check(t, os.Mkdir(dir, 0o700))
		for _, program := range []string{"berth", "berth-agent", "berth-scheduler"} {
			check(t, os.WriteFile(filepath.Join(dir, program), []byte(program+" for "+arch), mode))
			check(t, os.Chtimes(filepath.Join(dir, program), modified, modified))
		}
	}
	return o
}

func TestTheSameProgramsGiveTheSameImages(t *testing.T) {
	var indexes []string
	for _, o := range []options{withPrograms(t, time.Now(), 0o700), withPrograms(t, time.Unix(1e9, 0), 0o600)} {
		check(t, run(o))
		index, err := os.ReadFile(filepath.Join(o.dir, "berth-agent", "index.json"))
		check(t, err)
		indexes = append(indexes, string(index))
	}
	if indexes[0] != indexes[1] || !strings.Contains(indexes[0], "sha256:") {
		t.Errorf("got %q", indexes)
	}
}

func TestEachArchitecturePullsItsOwnPrograms(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	o := withPrograms(t, time.Now(), 0o700)
	o.registry = server.Listener.Addr().String() + "/team"
	check(t, run(o))

	tag, err := name.NewTag(o.registry + "/berth-agent:1.2.3")
	check(t, err)
	for _, arch := range o.arches {
		pulled, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		check(t, err)
		check(t, validate.Image(pulled))
		config, err := pulled.ConfigFile()
		check(t, err)
		got := fmt.Sprintln(config.Config.Entrypoint, config.Config.Labels["org.opencontainers.image.version"]) + list(t, pulled)
		want := fmt.Sprintf("[/berth-agent] 1.2.3\nberth-agent 755 berth-agent for %[1]s\nusr/bin/berth 755 berth for %[1]s\n", arch)
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func list(t *testing.T, image v1.Image) (files string) {
	t.Helper()
	archive := mutate.Extract(image)
	defer archive.Close()
	reader := tar.NewReader(archive)
	for header, err := reader.Next(); err == nil; header, err = reader.Next() {
		data, err := io.ReadAll(reader)
		check(t, err)
		files += fmt.Sprintf("%s %o %s\n", header.Name, header.Mode, data)
	}
	return files
}
