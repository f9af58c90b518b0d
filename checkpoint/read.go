package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/berth/berth/internal/flock"
)

// newestVersion is the newest format that this release reads and writes.
const newestVersion = 3

const formatName = "berth-checkpoint"

// The ways in which a checkpoint cannot be opened. In each case it is left untouched.
var (
	ErrNewerVersion = errors.New("written in a newer format")
	ErrLocked       = flock.ErrHeld
)

// header is the data of a file's first record. Every format version starts with one.
type header struct {
	Format   string `json:"format"`
	Version  int    `json:"version"`
	Snapshot uint64 `json:"snapshot"` // how many records the snapshot has
}

// seal is the data of the record that Close appends, to vouch for all before it.
const seal = "null"

// Contents is what a checkpoint holds.
type Contents struct {
	// Exists is false if nothing has ever been stored.
	Exists bool
	// Records are the intact ones, in order: the snapshot's, then those appended since.
	Records [][]byte
	// TornBytes counts what followed the last of them: writes that a crash cut short before their sync.
	TornBytes int
	// Damage describes each place where something that had been synced may be lost.
	Damage []string
}

// Read returns a checkpoint's contents without locking or changing it, so it is safe beside its writer.
func Read(dir string) (contents Contents, err error) {
	// A read can overtake the writer, and see a gap that is gone the next time. Damage stays put.
	for range 10 {
		earlier := contents.Damage
		raw, err := OS{}.ReadFile(filepath.Join(dir, logName))
		if err != nil {
			return Contents{}, err
		}
		contents, _, err = parse(raw)
		if err != nil || contents.Damage == nil || slices.Equal(contents.Damage, earlier) {
			return contents, err
		}
	}
	return contents, nil
}

// A scan goes through a file once.
type scan struct {
	Contents
	raw, rest   []byte
	seq         uint64 // of the last record taken
	snapshotEnd uint64 // the seq of the snapshot's last record
	sealed      bool
}

func (s *scan) damaged(format string, values ...any) {
	s.Damage = append(s.Damage, fmt.Sprintf("at byte %d: ", len(s.raw)-len(s.rest))+fmt.Sprintf(format, values...))
}

// parse returns a file's contents and its last sequence number. It fails only for a newer format.
func parse(raw []byte) (Contents, uint64, error) {
	s := &scan{Contents: Contents{Exists: true}, raw: raw, rest: raw}
	if err := s.header(); err != nil {
		return Contents{}, 0, err
	}
	var synced uint64 // the highest seq that a later record vouches for; looked for at the first gap
	for !s.sealed {
		r, skipped, after, found := findRecord(s.rest, s.seq)
		if skipped > 0 || r.seq != s.seq+1 {
			if synced == 0 {
				synced = max(s.snapshotEnd, lastSynced(s.rest))
			}
			// A power cut can keep an unsynced page and lose the one before it. That ends the log.
			if s.seq >= synced && s.seq > 0 {
				break
			}
			if !found {
				s.damaged("everything after record %d is unreadable", s.seq)
				return s.Contents, s.seq, nil
			}
			if s.seq > 0 {
				s.damaged("%d bytes are unreadable, and with them %d records", skipped, r.seq-s.seq-1)
			}
		}
		if s.seq, s.rest, s.sealed = r.seq, after, string(r.data) == seal; !s.sealed {
			s.Records = append(s.Records, r.data)
		}
	}
	s.tail()
	return s.Contents, s.seq, nil
}

func (s *scan) header() error {
	first, rest, intact := cutRecord(s.raw)
	var h header
	switch {
	case !intact:
		s.damaged("the header is unreadable")
	case json.Unmarshal(first.data, &h) != nil || h.Format != formatName || h.Version < 1:
		s.damaged("the header is missing, or is not Berth's")
	case h.Version > newestVersion:
		return fmt.Errorf(
			"%w: it has version %d, and this release reads up to %d", ErrNewerVersion, h.Version, newestVersion,
		)
	default:
		s.seq, s.snapshotEnd, s.rest = first.seq, first.seq+h.Snapshot, rest
	}
	return nil
}

func (s *scan) tail() {
	switch stray := len(s.rest) - bytes.Count(s.rest, []byte{0}); {
	case s.sealed && stray > 0:
		s.damaged("%d stray bytes follow the seal", stray)
	case !s.sealed && s.raw[len(s.raw)-1] != 0:
		// A file never fills up entirely, so one that does not end in a zero has been cut.
		s.damaged("the file is cut short after record %d", s.seq)
	case stray > 0 && slices.ContainsFunc(s.rest, neverWritten):
		s.damaged("what follows record %d is no unfinished write", s.seq)
	default:
		s.TornBytes = stray
	}
}

// neverWritten reports whether a byte occurs in no line of JSON.
func neverWritten(b byte) bool {
	return b < ' ' && b != 0 && b != '\n' || b == 0xc0 || b == 0xc1 || b > 0xf4
}

// findRecord returns the first intact record that is later than seq, and how many bytes precede it.
func findRecord(raw []byte, seq uint64) (r record, skipped int, rest []byte, found bool) {
	for {
		start := bytes.Index(raw[skipped:], []byte(crcPrefix))
		if start < 0 {
			return record{}, len(raw), nil, false
		}
		if r, rest, found = cutRecord(raw[skipped+start:]); found && r.seq > seq {
			return r, skipped + start, rest, true
		}
		skipped += start + 1
	}
}

func lastSynced(raw []byte) (synced uint64) {
	for {
		r, _, rest, found := findRecord(raw, 0)
		if !found {
			return synced
		}
		raw, synced = rest, max(synced, r.synced)
	}
}
