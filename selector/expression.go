package selector

// expression is a compiled node that yields a value.
type expression interface {
	evaluate(f Fields) Value
}

type literal struct{ value Value }

func (l *literal) evaluate(Fields) Value { return l.value }

type field struct{ name string }

func (e *field) evaluate(f Fields) Value { return f.Field(e.name) }

// signed is a unary plus or minus.
type signed struct {
	negative bool
	operand  expression
}

func (s *signed) evaluate(f Fields) Value {
	switch v := s.operand.evaluate(f); {
	case !v.isNumber():
		return Value{}
	case !s.negative:
		return v
	case v.kind == intKind:
		return Int(-v.asInt())
	default:
		return Float(-v.asFloat())
	}
}

// arithmetic is a chain of operators of one precedence, applied left to right.
type arithmetic struct {
	first expression
	steps []arithmeticStep
}

type arithmeticStep struct {
	operator tokenKind
	operand  expression
}

func (a *arithmetic) evaluate(f Fields) Value {
	result := a.first.evaluate(f)
	for _, step := range a.steps {
		result = calculate(step.operator, result, step.operand.evaluate(f))
	}
	return result
}

// calculate follows Java's numeric promotion, and gives NULL where Java has no
// result.
func calculate(operator tokenKind, a, b Value) Value {
	switch {
	case !a.isNumber() || !b.isNumber():
		return Value{}
	case a.kind == floatKind || b.kind == floatKind:
		return Float(calculateNumbers(operator, a.asFloat(), b.asFloat()))
	case operator == tokenDivide && b.asInt() == 0:
		return Value{}
	default:
		return Int(calculateNumbers(operator, a.asInt(), b.asInt()))
	}
}

func calculateNumbers[N int64 | float64](operator tokenKind, a, b N) N {
	switch operator {
	case tokenPlus:
		return a + b
	case tokenMinus:
		return a - b
	case tokenTimes:
		return a * b
	default:
		return a / b
	}
}
