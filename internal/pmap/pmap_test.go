package pmap

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

func TestEveryVersionKeepsItsContents(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var (
		current  Map[string, int]
		model    = map[string]int{}
		versions []Map[string, int]
		models   []map[string]int
	)
	for step := range 20_000 {
		key := strconv.Itoa(random.IntN(2000))
		if random.IntN(3) == 0 {
			current = current.Without(key)
			delete(model, key)
		} else {
			current = current.With(key, step)
			model[key] = step
		}
		if step%500 == 0 {
			versions, models = append(versions, current), append(models, maps.Clone(model))
		}
	}
	for i, version := range versions {
		if version.Len() != len(models[i]) || !slices.Equal(slices.Sorted(version.Values()), slices.Sorted(maps.Values(models[i]))) {
			t.Fatalf("version %d has the wrong values", i)
		}
		for key, want := range models[i] {
			if got, ok := version.Get(key); !ok || got != want {
				t.Fatalf("version %d: Get(%s) = %d, %t; want %d", i, key, got, ok, want)
			}
		}
	}
	for key := range model {
		current = current.Without(key)
	}
	if current.root != nil {
		t.Error("an emptied map keeps nodes")
	}
}
