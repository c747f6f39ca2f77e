package envelope

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/onmessage/onmessage/internal/wire"
)

const (
	kindString = iota + 1
	kindFalse
	kindTrue
	kindInt
	kindFloat
)

// propertiesSize counts names and strings by their length, and any other value as 8 bytes.
func propertiesSize(properties map[string]any) (size int) {
	for name, value := range properties {
		size += len(name)
		if v := reflect.ValueOf(value); v.Kind() == reflect.String {
			size += v.Len()
		} else {
			size += 8
		}
	}
	return size
}

// usualPairs is how many can be sorted on the stack.
const usualPairs = 8

type pair[V any] struct {
	name  string
	value V
}

// sortedPairs lists m in room, by name. So equal messages have equal heads, which can be compared and hashed.
func sortedPairs[V any](room []pair[V], m map[string]V) []pair[V] {
	for name, value := range m {
		room = append(room, pair[V]{name, value})
	}
	slices.SortFunc(room, func(x, y pair[V]) int { return strings.Compare(x.name, y.name) })
	return room
}

func appendProperties(b []byte, properties map[string]any) ([]byte, error) {
	b = binary.AppendUvarint(b, uint64(len(properties)))
	for _, p := range sortedPairs(make([]pair[any], 0, usualPairs), properties) {
		name, value := p.name, p.value
		if name == "" {
			return nil, errors.New("message Properties hold an empty name")
		}
		b = wire.AppendField(b, name)
		switch v := reflect.ValueOf(value); {
		case v.Kind() == reflect.String:
			b = wire.AppendField(append(b, kindString), v.String())
		case v.Kind() == reflect.Bool && v.Bool():
			b = append(b, kindTrue)
		case v.Kind() == reflect.Bool:
			b = append(b, kindFalse)
		case v.CanInt():
			b = binary.AppendVarint(append(b, kindInt), v.Int())
		case v.CanUint() && v.Uint() > math.MaxInt64:
			return nil, fmt.Errorf("property %q is %d; the limit is %d, as integers arrive as int64", name, v.Uint(), int64(math.MaxInt64))
		case v.CanUint():
			b = binary.AppendVarint(append(b, kindInt), int64(v.Uint()))
		case v.CanFloat():
			b = binary.AppendUvarint(append(b, kindFloat), math.Float64bits(v.Float()))
		default:
			return nil, fmt.Errorf("property %q has type %T; only strings, bools, integers and floats are allowed", name, value)
		}
	}
	return b, nil
}

func readProperties(r *wire.Reader) map[string]any {
	n := r.Count()
	properties := make(map[string]any, n)
	for range n {
		switch name := r.Text(); r.Byte() {
		case kindString:
			properties[name] = r.Text()
		case kindFalse:
			properties[name] = false
		case kindTrue:
			properties[name] = true
		case kindInt:
			properties[name] = r.Int()
		case kindFloat:
			properties[name] = math.Float64frombits(r.Uint())
		default:
			r.Fail()
			return nil
		}
	}
	return properties
}
