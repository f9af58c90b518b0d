package topology

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/bitset"
	_ "github.com/berth/berth/internal/testing/seeded"
)

func TestSetAgreesWithCPUSet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := rapid.SliceOf(rapid.IntRange(0, 200))
		x, y := cpuset.New(members.Draw(t, "x")...), cpuset.New(members.Draw(t, "y")...)
		a, b := SetOf(x), SetOf(y)
		same := func(op string, got Set, want cpuset.CPUSet) {
			if !got.Equal(NewSet(want.List()...)) || got.String() != want.String() || got.Len() != want.Size() || !got.CPUSet().Equals(cpuset.New(want.List()...)) {
				t.Fatalf("%s = %v, want %v", op, got, want)
			}
		}
		same("union", a.Union(b), x.Union(y))
		same("intersect", a.Intersect(b), x.Intersection(y))
		same("minus", a.Minus(b), x.Difference(y))
		same("the left operand afterwards", a, x)
		parsed, err := ParseSet(x.String())
		if err != nil {
			t.Fatal(err)
		}
		same("parse", parsed, x)
		shrunk := slices.Clone(a)
		for i := range b.All() {
			bitset.Remove(&shrunk, i)
		}
		same("remove", shrunk, x.Difference(y))

		common := x.Intersection(y).Size()
		if a.Intersects(b) != (common > 0) || a.Within(b) != x.IsSubsetOf(y) {
			t.Fatalf("%v and %v are compared wrongly", a, b)
		}
		if higher := a.Minus(b).Max() > b.Minus(a).Max(); higher != (a.Compare(b) > 0) {
			t.Fatalf("Compare(%v, %v) = %d", a, b, a.Compare(b))
		}
		from, to := rapid.IntRange(0, 260).Draw(t, "from"), rapid.IntRange(0, 260).Draw(t, "to")
		inRange := slices.DeleteFunc(x.List(), func(i int) bool { return i < from || i >= to })
		outside := slices.Clone(a)
		bitset.RemoveRange(&outside, from, to)
		same("remove a range", outside, x.Difference(cpuset.New(inRange...)))
		if below := bitset.Below[Set](to); below.Len() != to || below.Max() != to-1 {
			t.Fatalf("bitset.Below[Set](%d) = %v", to, below)
		}
		if got := bitset.CountRange(a, from, to); got != len(inRange) {
			t.Fatalf("CountRange = %d, want %d", got, len(inRange))
		}
	})
}

func TestSetParseMask(t *testing.T) {
	if got, err := ParseMask("00000001,00000000,80000003"); err != nil || got.String() != "0-1,31,64" {
		t.Errorf("got %v, %v", got, err)
	}
	for _, text := range []string{"", "xyz", "1" + strings.Repeat(",0", MaxCPUs/32)} {
		if got, err := ParseMask(text); err == nil {
			t.Errorf("ParseMask(%.20q) = %v, want an error", text, got)
		}
	}
}

func TestSetParseRefusesBadLists(t *testing.T) {
	for _, text := range []string{"a", "3-1", "-1", "1,,2", "1-2-3", "0-2000000000"} {
		if got, err := ParseSet(text); err == nil {
			t.Errorf("ParseSet(%q) = %v, want an error", text, got)
		}
	}
}
