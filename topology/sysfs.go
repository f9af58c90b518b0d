package topology

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/bitset"
)

// maxAttributeSize is far above any real sysfs attribute.
const maxAttributeSize = 1 << 20

// sysfs reads the kernel's attribute files. Every error names its file.
type sysfs struct{ root fs.FS }

func fileError(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &fs.PathError{Op: "read", Path: name, Err: err}
}

func missing(err error) bool { return errors.Is(err, fs.ErrNotExist) }

func (s sysfs) text(name string) (string, error) {
	file, err := s.root.Open(name)
	if err != nil {
		return "", fileError(name, err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxAttributeSize+1))
	if err != nil {
		return "", fileError(name, err)
	}
	if len(data) > maxAttributeSize {
		return "", fileError(name, fmt.Errorf("beyond the limit of %d bytes", maxAttributeSize))
	}
	// Some kernels end an attribute with a NUL byte after the newline.
	return strings.Trim(string(data), "\x00\r\n\t "), nil
}

func (s sysfs) number(name string) (int64, error) {
	text, err := s.text(name)
	if err != nil {
		return 0, err
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, fileError(name, fmt.Errorf("%.40q is not a number", text))
	}
	return n, nil
}

// list reads ids such as "0-3,8".
func (s sysfs) list(name string) (Set, error) { return s.parsed(name, ParseSet) }

func (s sysfs) parsed(name string, parse func(string) (Set, error)) (Set, error) {
	text, err := s.text(name)
	if err != nil {
		return nil, err
	}
	set, err := parse(text)
	if err != nil {
		return nil, fileError(name, err)
	}
	return set, nil
}

// set reads the first of the named files that exists. A name that ends in "list" holds a list of ids;
// any other holds a hex mask.
func (s sysfs) set(dir string, names ...string) (Set, error) {
	for _, name := range names {
		parse := ParseMask
		if strings.HasSuffix(name, "list") {
			parse = ParseSet
		}
		set, err := s.parsed(path.Join(dir, name), parse)
		if !missing(err) {
			return set, err
		}
	}
	return nil, fileError(path.Join(dir, names[0]), fs.ErrNotExist)
}

// numbered returns each N for which dir has an entry named prefix + N. A missing dir has none.
func (s sysfs) numbered(dir, prefix string, limit int) (Set, error) {
	entries, err := fs.ReadDir(s.root, dir)
	if err != nil && !missing(err) {
		return nil, fileError(dir, err)
	}
	var ids Set
	for _, entry := range entries {
		digits, ok := strings.CutPrefix(entry.Name(), prefix)
		id, err := strconv.Atoi(digits)
		if !ok || err != nil || id < 0 {
			continue
		}
		if id >= limit {
			return nil, fileError(path.Join(dir, entry.Name()), fmt.Errorf("beyond the limit of %d", limit))
		}
		bitset.Add(&ids, id)
	}
	return ids, nil
}
