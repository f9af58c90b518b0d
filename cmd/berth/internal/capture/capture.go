// Package capture reads a machine from a copy of its sysfs.
package capture

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/topology"
)

// maxEntries is far above the number of files that the largest machine's sysfs has.
const maxEntries = 1_000_000

// Discover reads the machine from a folder or a .tar.gz that holds sys, directly or in one folder.
func Discover(source string) (*topology.Machine, error) {
	info, err := os.Stat(source)
	if err != nil {
		return nil, err
	}
	root := os.DirFS(source)
	if !info.IsDir() {
		root, err = readArchive(source)
	}
	if err == nil {
		root, err = findRoot(root)
	}
	var machine *topology.Machine
	if err == nil {
		machine, err = topology.Discover(root)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return machine, nil
}

func findRoot(root fs.FS) (fs.FS, error) {
	if _, err := fs.Stat(root, "sys"); !errors.Is(err, fs.ErrNotExist) {
		return root, nil
	}
	if nested, _ := fs.Glob(root, "*/sys/devices"); len(nested) == 1 {
		return fs.Sub(root, path.Dir(path.Dir(nested[0])))
	}
	return nil, errors.New("there is no folder sys in it")
}

func readArchive(name string) (fs.FS, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return nil, fmt.Errorf("neither a folder nor a .tar.gz: %w", err)
	}
	files, err := regularFiles(tar.NewReader(unzipped))
	if err != nil {
		return nil, err
	}
	// gzip checks its sum at the end of the stream, which lies beyond the end of the tar.
	if _, err := io.Copy(io.Discard, io.LimitReader(unzipped, document.MaxSize)); err != nil {
		return nil, err
	}
	return inMemory(files)
}

func regularFiles(archive *tar.Reader) (map[string][]byte, error) {
	files, room := map[string][]byte{}, int64(document.MaxSize)
	for range maxEntries {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err != nil {
			return nil, err
		}
		if room -= header.Size + int64(len(header.Name)); room < 0 || header.Size > document.MaxSize {
			return nil, document.ErrTooLarge
		}
		switch name := cleaned(header.Name); header.Typeflag {
		case tar.TypeReg:
			if files[name], err = io.ReadAll(archive); err != nil {
				return nil, err
			}
		case tar.TypeLink:
			files[name] = files[cleaned(header.Linkname)]
			room -= int64(len(files[name]))
		}
	}
	return nil, fmt.Errorf("beyond the limit of %d files", maxEntries)
}

func cleaned(name string) string { return path.Clean("/" + name)[1:] }

// inMemory goes through a zip, which is the standard library's indexed fs.FS over bytes.
func inMemory(files map[string][]byte) (fs.FS, error) {
	var buffer bytes.Buffer
	archive := zip.NewWriter(&buffer)
	for name, data := range files {
		file, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
		if err == nil {
			_, err = file.Write(data)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return zip.NewReader(bytes.NewReader(buffer.Bytes()), int64(buffer.Len()))
}
