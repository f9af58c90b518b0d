package history

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth/berth/internal/flock"
)

const (
	filePattern = "%012d.jsonl"
	// The folder holds at least fileCount full files. A reader takes each whole.
	fileCount    = 8
	maxFileBytes = 8 << 20
	// blockSize is the least that a file counts for, so that restarts cannot fill the folder with small ones.
	blockSize = 4096
)

// files appends to the newest file of a folder, and drops the oldest.
type files struct {
	dir      string
	maxBytes int64

	// lock is the folder, while there is a file.
	lock   *os.File
	file   *os.File // nil until the next one is needed
	buffer *bufio.Writer
	size   int64
}

func (f *files) fileBytes() int64 { return min(f.maxBytes/fileCount, maxFileBytes) }

func (f *files) hasRoom(bytes int) bool { return f.file != nil && f.size+int64(bytes) <= f.fileBytes() }

func (f *files) append(lines []byte) error {
	if !f.hasRoom(len(lines)) {
		if err := f.next(); err != nil {
			return err
		}
	}
	f.size += int64(len(lines))
	_, err := f.buffer.Write(lines)
	return err
}

func (f *files) flush() error {
	if f.file == nil {
		return nil
	}
	return f.buffer.Flush()
}

func (f *files) areGone() bool {
	if f.file == nil {
		return false
	}
	_, err := os.Stat(f.file.Name())
	return errors.Is(err, fs.ErrNotExist)
}

func (f *files) close() {
	f.closeFile()
	if f.lock != nil {
		_ = flock.Release(f.lock) // the lock ends with the descriptor anyway
		f.lock = nil
	}
}

// closeFile leaves none that a full disk has kept empty.
func (f *files) closeFile() {
	if f.file == nil {
		return
	}
	if info, err := f.file.Stat(); err == nil && info.Size() == 0 {
		_ = os.Remove(f.file.Name()) // it would only count against the others
	}
	_ = f.file.Close() // nothing relies on what it holds
	f.file = nil
}

// lockFolder keeps a second recorder out, such as an observer that has been left beside the agent.
func (f *files) lockFolder() error {
	if f.lock != nil {
		return nil
	}
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	folder, err := os.Open(f.dir)
	if err != nil {
		return err
	}
	if err := flock.TryLock(folder); err != nil {
		return errors.Join(fmt.Errorf("%s: %w", f.dir, err), folder.Close())
	}
	f.lock = folder
	return nil
}

// next starts a file, once there is room for all that it may come to hold.
func (f *files) next() error {
	if err := f.flush(); err != nil {
		return err
	}
	f.closeFile()
	if err := f.lockFolder(); err != nil {
		return err
	}
	numbers, err := listFiles(f.dir)
	if err != nil {
		return err
	}
	if err := f.dropOldest(numbers); err != nil {
		return err
	}
	number := slices.Max(append(numbers, 0)) + 1
	f.file, err = os.OpenFile(pathOf(f.dir, number), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	f.buffer = bufio.NewWriterSize(f.file, 64<<10)
	f.size = 0
	return err
}

func (f *files) dropOldest(numbers []int64) error {
	total := f.fileBytes()
	for _, number := range slices.Backward(numbers) {
		info, err := os.Stat(pathOf(f.dir, number))
		if err != nil {
			return err
		}
		total += max(info.Size(), blockSize)
		if total <= f.maxBytes {
			continue
		}
		if err := os.Remove(pathOf(f.dir, number)); err != nil {
			return err
		}
	}
	return nil
}

func pathOf(dir string, number int64) string {
	return filepath.Join(dir, fmt.Sprintf(filePattern, number))
}

// listFiles returns the numbers in ascending order, and passes over all other files.
func listFiles(dir string) (numbers []int64, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		var number int64
		_, notOurs := fmt.Sscanf(entry.Name(), filePattern, &number)
		if notOurs == nil && entry.Name() == fmt.Sprintf(filePattern, number) {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}
