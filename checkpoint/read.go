package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// Version is the format that this release writes, and the newest that it reads.
const Version = 1

const formatName = "berth-checkpoint"

// The ways in which a checkpoint cannot be opened. In each case it is left untouched.
var (
	ErrNotOurs      = errors.New("not a Berth checkpoint")
	ErrNewerVersion = errors.New("written in a newer format")
	ErrDamaged      = errors.New("damaged")
	ErrLocked       = errors.New("in use by another process")
)

// header is the data of a file's first record. Every format version starts with one.
type header struct {
	Format   string `json:"format"`
	Version  int    `json:"version"`
	Snapshot int    `json:"snapshot"` // how many records the snapshot has
}

// seal is the data of the record that Close appends, to vouch for all before it.
const seal = "null"

// Contents is what a checkpoint held when it was opened.
type Contents struct {
	// Records are the snapshot's, then those appended since.
	Records [][]byte
	// DroppedBytes counts what followed the last intact record: writes that a crash cut short
	// before they were synced.
	DroppedBytes int
}

// parse returns a file's contents and its last sequence number.
func parse(raw []byte) (contents Contents, seq uint64, err error) {
	first, rest, ok := cutRecord(raw)
	if !ok {
		if len(raw) > 0 && !bytes.Contains(raw, []byte(crcPrefix)) && !bytes.HasPrefix([]byte(crcPrefix), raw) {
			return Contents{}, 0, ErrNotOurs
		}
		return Contents{}, 0, fmt.Errorf("%w: the header is unreadable", ErrDamaged)
	}
	var h header
	if err := json.Unmarshal(first.data, &h); err != nil || h.Format != formatName || h.Version < 1 {
		return Contents{}, 0, ErrNotOurs
	}
	if h.Version > Version {
		return Contents{}, 0, fmt.Errorf("%w: it has version %d, and this release reads up to %d", ErrNewerVersion, h.Version, Version)
	}

	seq, sealed := first.seq, false
	for {
		r, after, ok := cutRecord(rest)
		if !ok || r.seq != seq+1 {
			break
		}
		seq, rest = r.seq, after
		if sealed = string(r.data) == seal; !sealed {
			contents.Records = append(contents.Records, r.data)
		}
	}

	offset := len(raw) - len(rest)
	if len(contents.Records) < h.Snapshot || wasSynced(seq+1, rest) {
		return Contents{}, 0, fmt.Errorf("%w: record %d at byte %d was synced, and is unreadable", ErrDamaged, seq+1, offset)
	}
	// A file never fills up entirely, so one that does not end in a zero has been cut.
	if !sealed && raw[len(raw)-1] != 0 {
		return Contents{}, 0, fmt.Errorf("%w: the file is cut short after record %d at byte %d", ErrDamaged, seq, offset)
	}
	contents.DroppedBytes = len(rest) - bytes.Count(rest, []byte{0})
	return contents, seq, nil
}

// wasSynced reports whether an intact record in the tail says that seq had reached the disk. If none
// does, the gap is no damage: a power cut can keep an unsynced page and lose the one before it.
func wasSynced(seq uint64, tail []byte) bool {
	for {
		start := bytes.Index(tail, []byte(crcPrefix))
		if start < 0 {
			return false
		}
		r, rest, ok := cutRecord(tail[start:])
		if ok && r.synced >= seq {
			return true
		}
		if tail = rest; !ok {
			tail = rest[1:]
		}
	}
}
