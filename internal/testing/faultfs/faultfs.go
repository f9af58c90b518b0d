// Package faultfs is an in-memory file system for tests. It can fail or stall any operation, and
// show what a power cut would leave.
package faultfs

import (
	"io"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"github.com/berth/berth/checkpoint"
)

// Op is a kind of operation.
type Op string

// The operations that a hook sees.
const (
	Read     Op = "read"
	Create   Op = "create"
	Write    Op = "write"
	Zero     Op = "zero" // a write of zeros, which claims disk space
	SyncFile Op = "sync-file"
	SyncPath Op = "sync-path"
	Rename   Op = "rename"
	Remove   Op = "remove"
)

// FS holds one folder. The zero value is empty and ready.
type FS struct {
	mu          sync.Mutex
	hook        func(Op) error
	locked      bool
	names       map[string]*file
	syncedNames map[string]*file
}

type file struct {
	fs      *FS
	synced  []byte
	pending []write
}

type write struct {
	at   int64
	data []byte
}

func apply(data []byte, writes ...write) []byte {
	size := len(data)
	for _, w := range writes {
		size = max(size, int(w.at)+len(w.data))
	}
	data = append(data, make([]byte, size-len(data))...)
	for _, w := range writes {
		copy(data[w.at:], w.data)
	}
	return data
}

// SetHook has hook called before each operation, with no lock held. If it returns an error, the
// operation fails with that and does nothing.
func (f *FS) SetHook(hook func(Op) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hook = hook
}

func (f *FS) do(op Op, action func()) error {
	f.mu.Lock()
	hook := f.hook
	f.mu.Unlock()
	if hook != nil {
		if err := hook(op); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.names == nil {
		f.names = map[string]*file{}
	}
	action()
	return nil
}

// PowerCut returns what is left if the power fails now. Of each unsynced write, survives says how
// many leading bytes reach the disk; nil means none. Unsynced changes to the folder count as one byte.
func (f *FS) PowerCut(survives func(size int) int) *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	left := &FS{names: map[string]*file{}}
	names := f.syncedNames
	if survives != nil && !maps.Equal(f.names, names) && survives(1) == 1 {
		names = f.names
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		old := names[name]
		data := slices.Clone(old.synced)
		for _, w := range old.pending {
			if survives != nil {
				data = apply(data, write{w.at, w.data[:survives(len(w.data))]})
			}
		}
		left.names[name] = &file{fs: left, synced: data}
	}
	left.syncedNames = maps.Clone(left.names)
	return left
}

// Lock implements checkpoint.FS.
func (f *FS) Lock(string) (io.Closer, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.locked {
		return nil, checkpoint.ErrLocked
	}
	f.locked = true
	return lock{f}, nil
}

type lock struct{ fs *FS }

func (l lock) Close() error {
	l.fs.mu.Lock()
	defer l.fs.mu.Unlock()
	l.fs.locked = false
	return nil
}

// ReadFile implements checkpoint.FS.
func (f *FS) ReadFile(name string) (data []byte, err error) {
	found := false
	err = f.do(Read, func() {
		if file := f.names[name]; file != nil {
			data, found = apply(slices.Clone(file.synced), file.pending...), true
		}
	})
	if err == nil && !found {
		err = fs.ErrNotExist
	}
	return data, err
}

// Create implements checkpoint.FS.
func (f *FS) Create(name string) (checkpoint.File, error) {
	created := &file{fs: f}
	return created, f.do(Create, func() { f.names[name] = created })
}

// Rename implements checkpoint.FS.
func (f *FS) Rename(from, to string) error {
	return f.do(Rename, func() {
		f.names[to] = f.names[from]
		delete(f.names, from)
	})
}

// Remove implements checkpoint.FS.
func (f *FS) Remove(name string) error { return f.do(Remove, func() { delete(f.names, name) }) }

// Sync implements checkpoint.FS. A name that is no file's is the folder's.
func (f *FS) Sync(name string) error {
	return f.do(SyncPath, func() {
		if file := f.names[name]; file != nil {
			file.flush()
		} else {
			f.syncedNames = maps.Clone(f.names)
		}
	})
}

func (f *file) flush() { f.synced, f.pending = apply(f.synced, f.pending...), nil }

func (f *file) WriteAt(data []byte, at int64) (int, error) {
	op := Write
	if len(data) > 0 && data[0] == 0 {
		op = Zero
	}
	if err := f.fs.do(op, func() { f.pending = append(f.pending, write{at, slices.Clone(data)}) }); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (f *file) Sync() error { return f.fs.do(SyncFile, f.flush) }

func (f *file) Close() error { return nil }
