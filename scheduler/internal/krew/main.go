// Command krew packs kubectl-berth for each platform, and writes the krew manifest that names the archives.
// "make dist" runs it.
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
)

const header = `apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: berth
spec:
  version: %q
  homepage: https://github.com/berth/berth
  shortDescription: Show NUMA room, explain Pending pods, plan nodes
  description: |
    Shows the CPUs, memory and GPUs that are free on each NUMA node of a cluster
    with Berth, says why a pod is Pending, and says how many nodes a workload
    needs. It only reads the cluster.
  platforms:
`

const entry = `  - selector:
      matchLabels: {os: %s, arch: %s}
    uri: %q
    sha256: "%x"
    bin: %s
`

type options struct{ dir, platforms, version, url, licence string }

func main() {
	var o options
	flag.StringVar(&o.dir, "dir", "", "the folder for the output, which has a folder with the program for each platform")
	flag.StringVar(&o.platforms, "platforms", "", `such as "linux-amd64 darwin-arm64"`)
	flag.StringVar(&o.version, "version", "", "the release, without a v")
	flag.StringVar(&o.url, "url", "", "where the archives are going to be")
	flag.StringVar(&o.licence, "licence", "", "the file that goes into each archive beside the program")
	flag.Parse()
	if err := o.pack(); err != nil {
		log.Fatal(err)
	}
}

func (o options) pack() error {
	manifest := fmt.Appendf(nil, header, "v"+o.version)
	for platform := range strings.FieldsSeq(o.platforms) {
		system, arch, _ := strings.Cut(platform, "-")
		program := "kubectl-berth"
		if system == "windows" {
			program += ".exe"
		}
		archive, err := archiveOf(filepath.Join(o.dir, platform, program), o.licence)
		if err != nil {
			return err
		}
		name := "kubectl-berth-" + platform + ".tar.gz"
		if err := os.WriteFile(filepath.Join(o.dir, name), archive, 0o644); err != nil {
			return err
		}
		manifest = fmt.Appendf(manifest, entry, system, arch, o.url+"/"+name, sha256.Sum256(archive), program)
	}
	return os.WriteFile(filepath.Join(o.dir, "berth.yaml"), manifest, 0o644)
}

// archiveOf has no times and no owners, so the same files give the same bytes.
func archiveOf(program, licence string) ([]byte, error) {
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	err := errors.Join(add(archive, program, 0o755), add(archive, licence, 0o644), archive.Close(), compressed.Close())
	return out.Bytes(), err
}

func add(archive *tar.Writer, path string, mode int64) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: filepath.Base(path), Mode: mode, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err = archive.Write(content)
	return err
}
