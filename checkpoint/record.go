package checkpoint

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"strconv"
)

// A record is one line of JSON:
//
//	{"crc":"1c291ca3","seq":42,"synced":40,"data":...}
//	                  `------------ CRC-32C ---------'
//
// seq counts up by one. synced is the highest seq that was on disk when the record was written.
type record struct {
	seq, synced uint64
	data        []byte
}

const (
	crcPrefix = `{"crc":"`
	bodyStart = len(crcPrefix + `00000000",`)
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (r record) appendTo(buffer []byte) []byte {
	start := len(buffer)
	buffer = append(buffer, crcPrefix+`00000000","seq":`...)
	buffer = append(strconv.AppendUint(buffer, r.seq, 10), `,"synced":`...)
	buffer = append(strconv.AppendUint(buffer, r.synced, 10), `,"data":`...)
	buffer = append(append(buffer, r.data...), '}')
	crc := checksum(buffer[start+bodyStart:])
	copy(buffer[start+len(crcPrefix):], crc[:])
	return append(buffer, '\n')
}

func checksum(body []byte) (text [8]byte) {
	var sum [4]byte
	binary.BigEndian.PutUint32(sum[:], crc32.Checksum(body, castagnoli))
	hex.Encode(text[:], sum[:])
	return text
}

// cutRecord reads the intact record, if there is one, with which the bytes start.
func cutRecord(raw []byte) (r record, rest []byte, ok bool) {
	line, rest, whole := bytes.Cut(raw, []byte{'\n'})
	if !whole || len(line) <= bodyStart {
		return record{}, raw, false
	}
	body := line[bodyStart:]
	if crc := checksum(body); string(line[:bodyStart]) != crcPrefix+string(crc[:])+`",` {
		return record{}, raw, false
	}
	seq, body, hasSeq := cutNumber(body, `"seq":`)
	synced, body, hasSynced := cutNumber(body, `"synced":`)
	body, hasData := bytes.CutPrefix(body, []byte(`"data":`))
	body, closed := bytes.CutSuffix(body, []byte("}"))
	if !hasSeq || !hasSynced || !hasData || !closed {
		return record{}, raw, false
	}
	return record{seq: seq, synced: synced, data: body}, rest, true
}

func cutNumber(body []byte, key string) (n uint64, rest []byte, ok bool) {
	body, hasKey := bytes.CutPrefix(body, []byte(key))
	digits, rest, _ := bytes.Cut(body, []byte(","))
	n, err := strconv.ParseUint(string(digits), 10, 64)
	return n, rest, hasKey && err == nil
}
