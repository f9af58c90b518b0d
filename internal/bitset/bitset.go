// Package bitset holds sets of small integers, such as CPU and NUMA node ids, as bit words.
package bitset

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"
)

// Set is a set of non-negative integers. The zero value is empty, and the last word is never zero.
// Sets are shared freely, so only the maker of a set may call Add or Remove on it.
type Set []uint64

// Of returns the set of the given members.
func Of(members ...int) Set {
	var s Set
	for _, i := range members {
		Add(&s, i)
	}
	return s
}

// Clone returns a copy that the caller may change.
func Clone(s Set) Set { return slices.Clone(s) }

// Add inserts i in place.
func Add(s *Set, i int) {
	for len(*s) <= i/64 {
		*s = append(*s, 0)
	}
	(*s)[i/64] |= 1 << (i % 64)
}

// addRange adds the ids [from, to), of which there must be one.
func addRange(s *Set, from, to int) {
	Add(s, to-1)
	for word := from / 64; word <= (to-1)/64; word++ {
		(*s)[word] |= lowBits(to-64*word) &^ lowBits(from-64*word)
	}
}

// Remove deletes i in place.
func Remove(s *Set, i int) {
	if s.Has(i) {
		(*s)[i/64] &^= 1 << (i % 64)
		*s = s.trimmed()
	}
}

// RemoveRange deletes the members in [from, to) in place.
func RemoveRange(s *Set, from, to int) {
	for word := from / 64; word < len(*s) && 64*word < to; word++ {
		(*s)[word] &^= lowBits(to-64*word) &^ lowBits(from-64*word)
	}
	*s = s.trimmed()
}

// Below returns the set of all that are less than limit.
func Below(limit int) Set {
	s := make(Set, (limit+63)/64)
	for word := range s {
		s[word] = lowBits(limit - 64*word)
	}
	return s
}

// lowBits returns a word with so many of its lowest bits set.
func lowBits(count int) uint64 { return ^(^uint64(0) << min(max(count, 0), 64)) }

func (s Set) trimmed() Set {
	for len(s) > 0 && s[len(s)-1] == 0 {
		s = s[:len(s)-1]
	}
	if len(s) == 0 {
		return nil
	}
	return s
}

// Has reports whether i is a member.
func (s Set) Has(i int) bool {
	return uint(i)/64 < uint(len(s)) && s[uint(i)/64]&(1<<(uint(i)%64)) != 0
}

// IsEmpty reports whether s has no members.
func (s Set) IsEmpty() bool { return len(s) == 0 }

// Len returns the number of members.
func (s Set) Len() int {
	n := 0
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// CountRange returns the number of members in [from, to).
func CountRange(s Set, from, to int) int {
	to = min(to, 64*len(s))
	if from >= to {
		return 0
	}
	first, last := from/64, (to-1)/64
	below := s[first] & (1<<(from%64) - 1)
	above := s[last] >> ((to - 1) % 64) >> 1
	return s[first:last+1].Len() - bits.OnesCount64(below) - bits.OnesCount64(above)
}

// Equal reports whether s and t have the same members.
func (s Set) Equal(t Set) bool {
	// Sparse sets differ in their last words, and agree on all the zeros before.
	return len(s) == len(t) && (len(s) == 0 || s[len(s)-1] == t[len(t)-1] && slices.Equal(s, t))
}

// Compare orders sets as binary numbers.
func (s Set) Compare(t Set) int {
	if len(s) != len(t) {
		return cmp.Compare(len(s), len(t))
	}
	for i, word := range slices.Backward(s) {
		if word != t[i] {
			return cmp.Compare(word, t[i])
		}
	}
	return 0
}

// Intersects reports whether s and t share a member.
func (s Set) Intersects(t Set) bool {
	for i := range min(len(s), len(t)) {
		if s[i]&t[i] != 0 {
			return true
		}
	}
	return false
}

// Within reports whether every member of s is in t.
func (s Set) Within(t Set) bool {
	if len(s) > len(t) {
		return false
	}
	for i, word := range s {
		if word&^t[i] != 0 {
			return false
		}
	}
	return true
}

// Union returns the members of either set. The result may share memory with an operand.
func (s Set) Union(t Set) Set {
	if len(s) < len(t) {
		s, t = t, s
	}
	if t.Within(s) {
		return s
	}
	out := Clone(s)
	for i, word := range t {
		out[i] |= word
	}
	return out
}

// Intersect returns the members of both sets. The result may share memory with s.
func (s Set) Intersect(t Set) Set {
	if s.Within(t) {
		return s
	}
	out := Clone(s[:min(len(s), len(t))])
	for i := range out {
		out[i] &= t[i]
	}
	return out.trimmed()
}

// Minus returns the members of s that are not in t. The result may share memory with s.
func (s Set) Minus(t Set) Set {
	if !s.Intersects(t) {
		return s
	}
	out := Clone(s)
	for i := range min(len(s), len(t)) {
		out[i] &^= t[i]
	}
	return out.trimmed()
}

// Next returns the lowest member that is at least from, or -1.
func (s Set) Next(from int) int {
	mask := ^uint64(0) << (from % 64)
	for i := from / 64; i < len(s); i++ {
		if word := s[i] & mask; word != 0 {
			return 64*i + bits.TrailingZeros64(word)
		}
		mask = ^uint64(0)
	}
	return -1
}

// Max returns the highest member, or -1.
func (s Set) Max() int {
	if len(s) == 0 {
		return -1
	}
	return 64*len(s) - 1 - bits.LeadingZeros64(s[len(s)-1])
}

// All yields the members in ascending order.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(64*i + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// List returns the members in ascending order.
func (s Set) List() []int {
	return slices.AppendSeq(make([]int, 0, s.Len()), s.All())
}
