package topology

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/bitset"
)

// ParseSet reads the kernel's list format, such as "0-3,8". An id from MaxCPUs on is an error.
func ParseSet(text string) (Set, error) {
	var s Set
	if strings.TrimSpace(text) == "" {
		return s, nil
	}
	for span := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.Atoi(strings.TrimSpace(from))
		last, errLast := strconv.Atoi(strings.TrimSpace(to))
		if errFirst != nil || errLast != nil || last < first {
			return nil, fmt.Errorf("%.40q is not an id or an ascending range such as 0-3", span)
		}
		if last >= MaxCPUs {
			return nil, beyondLimit(last)
		}
		bitset.AddRange(&s, first, last+1)
	}
	return s, nil
}

// ParseMask reads the kernel's mask format: 32-bit hex words, highest first, such as "ff,00000001".
func ParseMask(text string) (Set, error) {
	var s Set
	words := strings.Split(text, ",")
	for i, hex := range words {
		word, err := strconv.ParseUint(hex, 16, 32)
		if err != nil {
			return nil, fmt.Errorf("%.40q is not a 32-bit hex word", hex)
		}
		for bit := range (Set{word}).All() {
			id := 32*(len(words)-1-i) + bit
			if id >= MaxCPUs {
				return nil, beyondLimit(id)
			}
			bitset.Add(&s, id)
		}
	}
	return s, nil
}

func beyondLimit(id int) error { return fmt.Errorf("id %d is beyond the limit of %d ids", id, MaxCPUs) }

// String returns s in the kernel's list format.
func (s Set) String() string { return string(s.list()) }

func (s Set) list() (text []byte) {
	for first := s.Next(0); first >= 0; {
		last := first
		for s.Has(last + 1) {
			last++
		}
		if len(text) > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(first), 10)
		if last > first {
			text = strconv.AppendInt(append(text, '-'), int64(last), 10)
		}
		first = s.Next(last + 1)
	}
	return text
}

// MarshalText writes the list format.
func (s Set) MarshalText() ([]byte, error) { return s.list(), nil }

// UnmarshalText reads the list format.
func (s *Set) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSet(string(text))
	return err
}
