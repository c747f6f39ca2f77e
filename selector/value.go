package selector

import (
	"math"
	"reflect"
)

type valueKind uint8

const (
	nullKind valueKind = iota
	boolKind
	stringKind
	intKind
	floatKind
)

// Value is a string, an integer, a float, a boolean or NULL.
// The zero Value is NULL.
type Value struct {
	text string
	bits uint64 // an integer, float or boolean, according to kind
	kind valueKind
}

// String returns a string Value.
func String(s string) Value { return Value{kind: stringKind, text: s} }

// Int returns an integer Value.
func Int(i int64) Value { return Value{kind: intKind, bits: uint64(i)} }

// Float returns a floating-point Value.
func Float(f float64) Value { return Value{kind: floatKind, bits: math.Float64bits(f)} }

// Bool returns a boolean Value.
func Bool(b bool) Value {
	if b {
		return Value{kind: boolKind, bits: 1}
	}
	return Value{kind: boolKind}
}

// Of converts a Go string, bool, integer or float, or a type defined on one.
// Anything else, nil included, is NULL. An unsigned integer too large for an
// int64 becomes a float, so that it keeps its sign.
func Of(v any) Value {
	switch r := reflect.ValueOf(v); {
	case r.Kind() == reflect.String:
		return String(r.String())
	case r.CanInt():
		return Int(r.Int())
	case r.CanFloat():
		return Float(r.Float())
	case r.Kind() == reflect.Bool:
		return Bool(r.Bool())
	case r.CanUint():
		if r.Uint() > math.MaxInt64 {
			return Float(float64(r.Uint()))
		}
		return Int(int64(r.Uint()))
	default:
		return Value{}
	}
}

func (v Value) isNumber() bool { return v.kind == intKind || v.kind == floatKind }

func (v Value) asBool() bool { return v.bits != 0 }

func (v Value) asInt() int64 { return int64(v.bits) }

// asFloat promotes an integer as Java does, rounding beyond 2^53.
func (v Value) asFloat() float64 {
	if v.kind == intKind {
		return float64(v.asInt())
	}
	return math.Float64frombits(v.bits)
}
