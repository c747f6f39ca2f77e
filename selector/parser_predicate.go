package selector

import "unicode/utf8"

// parsePredicate reads a sum and the one comparison, BETWEEN, IN, LIKE or IS
// that may follow it.
func (p *parser) parsePredicate() (term, error) {
	left, err := p.parseSum()
	if err != nil {
		return term{}, err
	}
	var predicate condition
	switch negated := p.accept(tokenNot); {
	case p.accept(tokenBetween):
		predicate, err = p.parseBetween(left, negated)
	case p.accept(tokenIn):
		predicate, err = p.parseIn(left, negated)
	case p.accept(tokenLike):
		predicate, err = p.parseLike(left, negated)
	case negated:
		err = p.unexpected("BETWEEN, IN or LIKE")
	case p.accept(tokenIs):
		predicate, err = p.parseIsNull(left)
	case isComparison(p.peek().kind):
		predicate, err = p.parseComparison(left)
	default:
		return left, nil
	}
	if err != nil {
		return term{}, err
	}
	if isComparison(p.peek().kind) {
		return term{}, p.unexpected("AND or OR, as comparisons do not chain")
	}
	return conditionTerm(left.start, predicate), nil
}

func (p *parser) parseComparison(left term) (condition, error) {
	operator := p.advance().kind
	right, err := p.parseSum()
	if err != nil {
		return nil, err
	}
	if isOrdering(operator) {
		if err := p.requireNumber(left); err != nil {
			return nil, err
		}
		if err := p.requireNumber(right); err != nil {
			return nil, err
		}
	}
	return newComparison(operator, left.value, right.value), nil
}

func (p *parser) parseBetween(left term, negated bool) (condition, error) {
	if err := p.requireNumber(left); err != nil {
		return nil, err
	}
	low, err := p.parseNumeric(p.parseSum)
	if err != nil {
		return nil, err
	}
	if err := p.expect(tokenAnd, "AND"); err != nil {
		return nil, err
	}
	high, err := p.parseNumeric(p.parseSum)
	if err != nil {
		return nil, err
	}
	return &between{subject: left.value, low: low, high: high, negated: negated}, nil
}

func (p *parser) parseIn(left term, negated bool) (condition, error) {
	name, err := p.asIdentifier(left, "IN")
	if err != nil {
		return nil, err
	}
	if err := p.expect(tokenOpen, `"("`); err != nil {
		return nil, err
	}
	members := map[string]struct{}{}
	for more := true; more; more = p.accept(tokenComma) {
		member, err := p.parseString()
		if err != nil {
			return nil, err
		}
		members[member] = struct{}{}
	}
	if err := p.expect(tokenClose, `"," or ")"`); err != nil {
		return nil, err
	}
	return &stringTest{name: name, matcher: stringSet(members), negated: negated}, nil
}

func (p *parser) parseLike(left term, negated bool) (condition, error) {
	name, err := p.asIdentifier(left, "LIKE")
	if err != nil {
		return nil, err
	}
	patternToken := p.peek()
	source, err := p.parseString()
	if err != nil {
		return nil, err
	}
	escape, err := p.parseEscape()
	if err != nil {
		return nil, err
	}
	pattern, ok := compileLike(source, escape)
	if !ok {
		return nil, p.errorAt(patternToken, "%, _ or the escape character after each escape character", patternToken.describe())
	}
	return &stringTest{name: name, matcher: pattern, negated: negated}, nil
}

func (p *parser) parseEscape() (rune, error) {
	if !p.accept(tokenEscape) {
		return noEscape, nil
	}
	if t := p.peek(); t.kind != tokenString || utf8.RuneCountInString(t.unquoted()) != 1 {
		return 0, p.unexpected("a string of one character")
	}
	escape, _ := utf8.DecodeRuneInString(p.advance().unquoted())
	return escape, nil
}

func (p *parser) parseIsNull(left term) (condition, error) {
	name, err := p.asIdentifier(left, "IS")
	if err != nil {
		return nil, err
	}
	negated := p.accept(tokenNot)
	if err := p.expect(tokenNull, "NULL"); err != nil {
		return nil, err
	}
	return &nullTest{name: name, negated: negated}, nil
}

func (p *parser) parseString() (string, error) {
	if p.peek().kind != tokenString {
		return "", p.unexpected("a string literal")
	}
	return p.advance().unquoted(), nil
}
