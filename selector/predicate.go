package selector

func isComparison(operator tokenKind) bool {
	return operator == tokenEqual || operator == tokenNotEqual || isOrdering(operator)
}

func isOrdering(operator tokenKind) bool {
	return operator == tokenLess || operator == tokenLessOrEqual ||
		operator == tokenGreater || operator == tokenGreaterOrEqual
}

func newComparison(operator tokenKind, left, right expression) condition {
	f, isField := left.(*field)
	l, isLiteral := right.(*literal)
	if isField && isLiteral {
		return &fieldComparison{operator: operator, name: f.name, constant: l.value}
	}
	return &comparison{operator: operator, left: left, right: right}
}

type comparison struct {
	operator    tokenKind
	left, right expression
}

func (c *comparison) test(f Fields) truth {
	return compare(c.operator, c.left.evaluate(f), c.right.evaluate(f))
}

// fieldComparison saves two indirect calls on the commonest form, "name = literal".
type fieldComparison struct {
	operator tokenKind
	name     string
	constant Value
}

func (c *fieldComparison) test(f Fields) truth {
	return compare(c.operator, f.Field(c.name), c.constant)
}

func compare(operator tokenKind, a, b Value) truth {
	switch {
	case a.kind == nullKind || b.kind == nullKind:
		return isUnknown
	case a.kind == intKind && b.kind == intKind:
		return truthOf(compareNumbers(operator, a.asInt(), b.asInt()))
	case a.isNumber() && b.isNumber():
		return truthOf(compareNumbers(operator, a.asFloat(), b.asFloat()))
	case a.kind != b.kind || isOrdering(operator):
		return isFalse
	default:
		return truthOf((a == b) == (operator == tokenEqual))
	}
}

func compareNumbers[N int64 | float64](operator tokenKind, a, b N) bool {
	switch operator {
	case tokenEqual:
		return a == b
	case tokenNotEqual:
		return a != b
	case tokenLess:
		return a < b
	case tokenLessOrEqual:
		return a <= b
	case tokenGreater:
		return a > b
	default:
		return a >= b
	}
}

type between struct {
	subject, low, high expression
	negated            bool
}

// test uses the specification's two expansions. They are not each other's
// negation: for a string or NaN, both are false.
func (b *between) test(f Fields) truth {
	v, low, high := b.subject.evaluate(f), b.low.evaluate(f), b.high.evaluate(f)
	if b.negated {
		return max(compare(tokenLess, v, low), compare(tokenGreater, v, high))
	}
	return min(compare(tokenGreaterOrEqual, v, low), compare(tokenLessOrEqual, v, high))
}

type stringMatcher interface {
	matches(s string) bool
}

type stringSet map[string]struct{}

func (set stringSet) matches(s string) bool {
	_, ok := set[s]
	return ok
}

// stringTest is [NOT] IN or [NOT] LIKE.
type stringTest struct {
	name    string
	matcher stringMatcher
	negated bool
}

func (t *stringTest) test(f Fields) truth {
	switch v := f.Field(t.name); v.kind {
	case stringKind:
		return truthOf(t.matcher.matches(v.text) != t.negated)
	case nullKind:
		return isUnknown
	default:
		// False even when negated, as <> is for unlike types.
		return isFalse
	}
}

type nullTest struct {
	name    string
	negated bool
}

func (t *nullTest) test(f Fields) truth {
	return truthOf((f.Field(t.name).kind == nullKind) != t.negated)
}
