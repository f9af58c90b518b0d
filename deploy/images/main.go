// Command images packs Berth's static programs into container images, and pushes those. It needs no container
// runtime and no base image, and the same programs give the same digests. The Makefile runs it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

type options struct {
	// dir has a folder linux-ARCH of programs for each architecture, and gets an OCI layout for each image.
	dir             string
	arches          []string
	version, commit string
	// registry is empty if nothing is to be pushed.
	registry string
}

func main() {
	var o options
	flag.StringVar(&o.dir, "dir", "", "the folder with linux-ARCH/PROGRAM, which gets the images")
	arches := flag.String("arches", "", "the architectures, separated by spaces")
	flag.StringVar(&o.version, "version", "", "the tag")
	flag.StringVar(&o.commit, "commit", "", "the git commit, for a label")
	flag.StringVar(&o.registry, "push", "", "a registry and a path to push to, with the credentials of docker login")
	flag.Parse()
	o.arches = strings.Fields(*arches)
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "images:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	if o.dir == "" || o.version == "" || len(o.arches) == 0 {
		return errors.New("-dir, -arches and -version are required")
	}
	for _, image := range images {
		if err := publish(image, o); err != nil {
			return fmt.Errorf("%s: %w", image.name, err)
		}
	}
	return nil
}

func publish(image image, o options) error {
	index, err := image.index(o)
	if err != nil {
		return err
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	place := filepath.Join(o.dir, image.name)
	if err := save(index, place, o.version); err != nil {
		return err
	}
	if o.registry != "" {
		place = fmt.Sprintf("%s/%s:%s", strings.TrimSuffix(o.registry, "/"), image.name, o.version)
		if err := push(index, place); err != nil {
			return err
		}
	}
	fmt.Println(place, digest)
	return nil
}

func save(index v1.ImageIndex, dir, tag string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	folder, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	return folder.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag}))
}

func push(index v1.ImageIndex, reference string) error {
	tag, err := name.NewTag(reference)
	if err != nil {
		return err
	}
	return remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
}
