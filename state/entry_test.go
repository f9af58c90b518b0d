package state

import (
	"encoding/json"
	"reflect"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	_ "github.com/berth/berth/internal/seeded"
)

// fill sets each exported field, or leaves it zero, so that a field that the encoder lacks is noticed.
func fill(t *rapid.T, v reflect.Value) {
	if !v.CanSet() || v.Type() != reflect.TypeFor[*Pod]() && rapid.IntRange(0, 3).Draw(t, "zero") == 3 {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, v.Elem())
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(t, field)
		}
	case reflect.Slice:
		for range rapid.IntRange(1, 2).Draw(t, "length") {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			fill(t, v.Index(v.Len()-1))
		}
	case reflect.String:
		v.SetString(rapid.String().Draw(t, "string"))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Uint64:
		v.SetUint(rapid.Uint64Min(1).Draw(t, "uint"))
	default:
		v.SetInt(int64(rapid.Int32().Draw(t, "int")))
	}
}

func TestTheEncoderAgreesWithEncodingJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := entry{Offered: []v1.ResourceName{"a/b"}, Free: []types.UID{"x", `"`}, Put: []*Pod{everyField()}}
		fill(t, reflect.ValueOf(&e).Elem())
		want, _ := json.Marshal(&e)
		if got, err := new(encoder).entry(&e); err != nil || string(got) != string(want) {
			t.Fatalf("%v\n got %s\nwant %s", err, got, want)
		}
	})
}
