package main

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// An image has nothing but its programs. The first is its entry point.
type image struct {
	name     string
	programs []string
}

var images = []image{
	{name: "berth-agent", programs: []string{"/berth-agent", "/usr/bin/berth"}},
	{name: "berth-scheduler", programs: []string{"/berth-scheduler"}},
}

func (i image) index(o options) (v1.ImageIndex, error) {
	var manifests []mutate.IndexAddendum
	for _, arch := range o.arches {
		built, err := i.build(arch, o)
		if err != nil {
			return nil, err
		}
		platform := &v1.Platform{OS: "linux", Architecture: arch}
		manifests = append(manifests, mutate.IndexAddendum{Add: built, Descriptor: v1.Descriptor{Platform: platform}})
	}
	return mutate.AppendManifests(empty.Index, manifests...), nil
}

func (i image) build(arch string, o options) (v1.Image, error) {
	archive, err := i.archive(filepath.Join(o.dir, "linux-"+arch))
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           "linux",
		Architecture: arch,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: i.programs[:1],
			Env:        []string{"PATH=/usr/bin"},
			Labels: map[string]string{
				"org.opencontainers.image.title":    i.name,
				"org.opencontainers.image.version":  o.version,
				"org.opencontainers.image.revision": o.commit,
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// archive has no times and no owners in it.
func (i image) archive(dir string) ([]byte, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, program := range i.programs {
		data, err := os.ReadFile(filepath.Join(dir, path.Base(program)))
		if err != nil {
			return nil, err
		}
		if err := writer.WriteHeader(&tar.Header{Name: program[1:], Mode: 0o755, Size: int64(len(data))}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(data); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return archive.Bytes(), err
}
