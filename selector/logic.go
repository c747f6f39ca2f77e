package selector

// truth is ordered so that AND is the minimum and OR is the maximum.
type truth int8

const (
	isFalse truth = iota - 1
	isUnknown
	isTrue
)

func truthOf(b bool) truth {
	if b {
		return isTrue
	}
	return isFalse
}

// condition is a compiled node that is true, false or unknown.
type condition interface {
	test(f Fields) truth
}

type conjunction []condition

func (c conjunction) test(f Fields) truth {
	result := isTrue
	for _, operand := range c {
		if result = min(result, operand.test(f)); result == isFalse {
			break
		}
	}
	return result
}

type disjunction []condition

func (d disjunction) test(f Fields) truth {
	result := isFalse
	for _, operand := range d {
		if result = max(result, operand.test(f)); result == isTrue {
			break
		}
	}
	return result
}

type negation struct{ operand condition }

func (n *negation) test(f Fields) truth { return -n.operand.test(f) }

// valueCondition is a value used as a condition, as in "paid AND shipped".
type valueCondition struct{ value expression }

func (c *valueCondition) test(f Fields) truth {
	v := c.value.evaluate(f)
	if v.kind != boolKind {
		return isUnknown
	}
	return truthOf(v.asBool())
}

// conditionValue is a condition used as a value, as in "(a > 1) = paid".
type conditionValue struct{ condition condition }

func (c *conditionValue) evaluate(f Fields) Value {
	result := c.condition.test(f)
	if result == isUnknown {
		return Value{}
	}
	return Bool(result == isTrue)
}
