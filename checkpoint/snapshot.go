package checkpoint

// A snapshot is written to a new file, which is synced and then renamed over the log.

import (
	"encoding/json"
	"errors"
	"fmt"
)

const (
	tempName   = logName + ".new"
	stagedName = logName + ".next"
	// minRoom is the least space left for appends. It is also twice the snapshot's size at least,
	// which keeps the cost of snapshots constant for each append.
	minRoom = 1 << 20
)

// Snapshot replaces everything stored with the records, durably and at once. After an error either
// the old contents or the new are stored, and the log still needs a snapshot.
func (l *Log) Snapshot(records [][]byte) error { return l.SnapshotAs(1, records) }

// SnapshotAs is Snapshot in a given version of the format. The versions differ only in what the records may
// say, so a later one keeps out the releases that would misread them.
func (l *Log) SnapshotAs(version int, records [][]byte) error {
	if err := l.giveUpFile(); err != nil {
		return err
	}
	s := &Staged{log: l, name: tempName, seq: l.seq}
	err := s.write(header{Format: formatName, Version: version, Snapshot: uint64(len(records))}, records)
	l.seq = s.seq
	if err != nil {
		return err
	}
	return s.install()
}

// Staged is a snapshot that is on disk but not in force, and that lacks its last record.
type Staged struct {
	log  *Log
	name string
	file File // nil once it is installed or discarded
	// start is how the file begins.
	start     []byte
	end, size int64
	seq       uint64
}

// Stage does the slow part of SnapshotAs. Unlike the other methods, it may be called while the log is in use.
// Follow it with Install or Discard, before the next Stage and before Close.
func (l *Log) Stage(version int, records [][]byte) (*Staged, error) {
	s := &Staged{log: l, name: stagedName}
	return s, s.write(header{Format: formatName, Version: version, Snapshot: uint64(len(records) + 1)}, records)
}

// Install adds the last record, and replaces everything stored, as Snapshot does.
func (s *Staged) Install(last []byte) error {
	s.seq++
	raw := record{seq: s.seq, synced: s.seq - 1, data: last}.appendTo(nil)
	if err := s.log.giveUpFile(); err != nil {
		return err
	}
	if s.end+int64(len(raw)) >= s.size {
		return ErrNeedsSnapshot
	}
	_, err := s.file.WriteAt(raw, s.end)
	if err = errors.Join(err, s.file.Sync()); err != nil {
		return err
	}
	s.end += int64(len(raw))
	return s.install()
}

// Discard frees the space of a snapshot that has not been installed. Otherwise it does nothing.
func (s *Staged) Discard() {
	if s.file != nil {
		_ = s.file.Close()
		_ = s.log.fs.Remove(s.log.path(s.name)) // the next try overwrites it anyway
		s.file = nil
	}
}

// giveUpFile comes before the log's file is replaced.
func (l *Log) giveUpFile() error {
	l.abandonFile()
	if l.folder != nil {
		if err := l.folder.renew(); err != nil {
			return err
		}
	}
	if l.setAside != "" {
		if err := l.copyOpened(); err != nil {
			return err
		}
	}
	l.opened, l.setAside = nil, ""
	return nil
}

func (s *Staged) write(head header, records [][]byte) error {
	if head.Version < 1 || head.Version > newestVersion {
		return fmt.Errorf("there is no format %d", head.Version)
	}
	first, err := json.Marshal(head)
	if err != nil {
		return err
	}
	var raw []byte
	for _, data := range append([][]byte{first}, records...) {
		s.seq++
		raw = record{seq: s.seq, synced: s.seq - 1, data: data}.appendTo(raw)
	}
	s.start = raw
	s.end = int64(len(raw))
	s.size = s.end + max(minRoom, 2*s.end)
	file, err := s.log.fs.Create(s.log.path(s.name))
	if err != nil {
		return err
	}
	s.file = file
	if err = s.fill(raw); err != nil {
		s.Discard()
	}
	return err
}

// zeros is one page. Larger writes make the kernel cache the file in larger pieces, and it would
// then write one of those back for each small append.
var zeros [4096]byte

func (s *Staged) fill(raw []byte) error {
	if _, err := s.file.WriteAt(raw, 0); err != nil {
		return err
	}
	for at := s.end; at < s.size; {
		n, err := s.file.WriteAt(zeros[at%int64(len(zeros)):], at)
		if err != nil {
			return err
		}
		at += int64(n)
	}
	return s.file.Sync()
}

func (s *Staged) install() error {
	defer s.Discard()
	l := s.log
	if err := l.fs.Rename(l.path(s.name), l.path(logName)); err != nil {
		return err
	}
	if err := l.fs.Sync(l.dir); err != nil {
		return err
	}
	if l.folder != nil {
		if err := l.folder.noteLog(s.start); err != nil {
			return err
		}
	}
	l.file = s.file
	l.end, l.size = s.end, s.size
	l.seq, l.synced = s.seq, s.seq
	s.file = nil
	return nil
}
