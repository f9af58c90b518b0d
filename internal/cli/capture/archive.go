package capture

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/berth/berth/internal/document"
)

// maxStream bounds an unpacked archive with its headers. Each small file of sysfs takes 1 KiB there.
const maxStream = 4 * document.MaxSize

func readArchive(name string) (fs.FS, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	unpacked, err := decompress(bufio.NewReader(file))
	if err != nil {
		return nil, fmt.Errorf("neither a folder, a .tar.gz nor a .tar.bz2: %w", err)
	}
	stream := &io.LimitedReader{R: unpacked, N: maxStream}
	files, links, err := entries(tar.NewReader(stream))
	if err == nil {
		// The checksum is at the end of the stream, which lies beyond the end of the tar.
		_, err = io.Copy(io.Discard, stream)
	}
	if stream.N == 0 {
		return nil, document.ErrTooLarge
	}
	if err != nil {
		return nil, err
	}
	return inMemory(files, links)
}

func decompress(file *bufio.Reader) (io.Reader, error) {
	if magic, _ := file.Peek(3); string(magic) == "BZh" {
		return bzip2.NewReader(file), nil
	}
	return gzip.NewReader(file)
}

// entries returns the regular files, and the targets of the symbolic links.
func entries(archive *tar.Reader) (files map[string][]byte, links map[string]string, _ error) {
	files = map[string][]byte{}
	links = map[string]string{}
	room := int64(document.MaxSize)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, links, nil
		}
		if err != nil {
			return nil, nil, err
		}
		name := cleaned(header.Name)
		var original []byte
		if header.Typeflag == tar.TypeLink {
			original = files[cleaned(header.Linkname)]
		}
		room -= int64(len(name) + len(header.Linkname) + len(original))
		if header.Size > room {
			return nil, nil, document.ErrTooLarge
		}
		room -= header.Size
		switch header.Typeflag {
		case tar.TypeReg:
			if files[name], err = io.ReadAll(archive); err != nil {
				return nil, nil, err
			}
		case tar.TypeLink:
			files[name] = original
		case tar.TypeSymlink:
			files[name] = nil
			links[name] = header.Linkname
		}
	}
}

func cleaned(name string) string { return path.Clean("/" + name)[1:] }

// inMemory goes through a zip, which is the standard library's indexed fs.FS over bytes.
func inMemory(files map[string][]byte, links map[string]string) (fs.FS, error) {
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
	reader, err := zip.NewReader(bytes.NewReader(buffer.Bytes()), int64(buffer.Len()))
	return withLinks{reader, links}, err
}

// withLinks lists symbolic links and reads their targets, but follows none.
type withLinks struct {
	files fs.FS
	links map[string]string
}

func (w withLinks) Open(name string) (fs.File, error) {
	if _, isLink := w.links[name]; isLink {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return w.files.Open(name)
}

func (w withLinks) Lstat(name string) (fs.FileInfo, error) { return fs.Stat(w.files, name) }

func (w withLinks) ReadLink(name string) (string, error) {
	if target, isLink := w.links[name]; isLink {
		return target, nil
	}
	return "", &fs.PathError{Op: "readlink", Path: name, Err: fs.ErrInvalid}
}
