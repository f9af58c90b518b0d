package checkpoint

import (
	"bytes"
	"testing"
)

// FuzzParse also frames each line of the input as a record, to get past the checksums.
func FuzzParse(f *testing.F) {
	head := `{"format":"berth-checkpoint","version":1,"snapshot":1}`
	f.Add([]byte(head+"\n{}\n{}\nnull"), []byte{1, 1, 1, 1})
	f.Add(record{seq: 1, data: []byte(head)}.appendTo(nil), []byte{1, 0, 3})
	f.Fuzz(func(t *testing.T, text, steps []byte) {
		var framed []byte
		var seq uint64
		for i, line := range bytes.Split(text, []byte("\n")) {
			if i < len(steps) {
				seq += uint64(steps[i] % 4)
				framed = record{seq: seq, synced: seq - uint64(steps[i]/4%4), data: line}.appendTo(framed)
			}
		}
		for _, raw := range [][]byte{text, framed, append(framed, 0)} {
			contents, _, err := parse(raw)
			for _, data := range contents.Records {
				if err != nil || !bytes.Contains(raw, append([]byte(`"data":`), data...)) {
					t.Fatalf("%q gave the record %q, and %v", raw, data, err)
				}
			}
		}
	})
}
