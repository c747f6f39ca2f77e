package selector

import "fmt"

// parser is a recursive-descent parser with one method for each level of
// precedence. Chains of one level are read in a loop into one flat node, so
// maxDepth bounds the recursion of both parsing and evaluation.
type parser struct {
	text   string
	tokens []token
	next   int // index into tokens
	depth  int
}

func parse(text string) (condition, error) {
	tokens, err := tokenize(text)
	if err != nil {
		return nil, err
	}
	p := &parser{text: text, tokens: tokens}
	whole, err := p.parseOr()
	if err != nil {
		return nil, err
	}
	if p.peek().kind != tokenEnd {
		return nil, p.unexpected("an operator or " + endOfSelector)
	}
	return p.asCondition(whole)
}

func (p *parser) parseOr() (term, error) {
	return p.parseLogicalChain(tokenOr, p.parseAnd, func(all []condition) condition { return disjunction(all) })
}

func (p *parser) parseAnd() (term, error) {
	return p.parseLogicalChain(tokenAnd, p.parseNot, func(all []condition) condition { return conjunction(all) })
}

func (p *parser) parseLogicalChain(operator tokenKind, parseOperand func() (term, error), join func([]condition) condition) (term, error) {
	start := p.peek()
	var operands []condition
	for {
		operand, err := parseOperand()
		if err != nil {
			return term{}, err
		}
		more := p.accept(operator)
		if !more && operands == nil {
			return operand, nil
		}
		c, err := p.asCondition(operand)
		if err != nil {
			return term{}, err
		}
		operands = append(operands, c)
		if !more {
			return conditionTerm(start, join(operands)), nil
		}
	}
}

func (p *parser) parseNot() (term, error) {
	start := p.peek()
	if !p.accept(tokenNot) {
		return p.parsePredicate()
	}
	operand, err := p.nested(start, p.parseNot)
	if err != nil {
		return term{}, err
	}
	c, err := p.asCondition(operand)
	if err != nil {
		return term{}, err
	}
	return conditionTerm(start, &negation{c}), nil
}

func (p *parser) parseSum() (term, error) {
	return p.parseArithmeticChain(tokenPlus, tokenMinus, p.parseProduct)
}

func (p *parser) parseProduct() (term, error) {
	return p.parseArithmeticChain(tokenTimes, tokenDivide, p.parseSigned)
}

func (p *parser) parseArithmeticChain(operator, inverse tokenKind, parseOperand func() (term, error)) (term, error) {
	continues := func() bool { return p.peek().kind == operator || p.peek().kind == inverse }
	first, err := parseOperand()
	if err != nil || !continues() {
		return first, err
	}
	if err := p.requireNumber(first); err != nil {
		return term{}, err
	}
	chain := &arithmetic{first: first.value}
	for continues() {
		step := arithmeticStep{operator: p.advance().kind}
		if step.operand, err = p.parseNumeric(parseOperand); err != nil {
			return term{}, err
		}
		chain.steps = append(chain.steps, step)
	}
	return term{first.start, numberType, chain}, nil
}

func (p *parser) parseSigned() (term, error) {
	start := p.peek()
	if !p.accept(tokenPlus) && !p.accept(tokenMinus) {
		return p.parsePrimary()
	}
	negative := start.kind == tokenMinus
	operand, err := p.nested(start, func() (term, error) {
		if p.peek().kind == tokenNumber {
			return p.parseNumberLiteral(negative)
		}
		return p.parseSigned()
	})
	if err != nil {
		return term{}, err
	}
	if err := p.requireNumber(operand); err != nil {
		return term{}, err
	}
	return term{start, numberType, &signed{negative: negative, operand: operand.value}}, nil
}

func (p *parser) parsePrimary() (term, error) {
	start := p.peek()
	switch {
	case start.kind == tokenNumber:
		return p.parseNumberLiteral(false)
	case p.accept(tokenIdentifier):
		return term{start, fieldType, &field{start.source}}, nil
	case p.accept(tokenString):
		return term{start, stringType, &literal{String(start.unquoted())}}, nil
	case p.accept(tokenTrue), p.accept(tokenFalse):
		return term{start, booleanType, &literal{Bool(start.kind == tokenTrue)}}, nil
	case p.accept(tokenOpen):
		inner, err := p.nested(start, p.parseOr)
		if err != nil {
			return term{}, err
		}
		inner.start = start
		return inner, p.expect(tokenClose, `an operator or ")"`)
	default:
		return term{}, p.unexpected(`an identifier, a literal or "("`)
	}
}

func (p *parser) parseNumberLiteral(afterMinus bool) (term, error) {
	v, expected := parseNumber(p.peek().source, afterMinus)
	if expected != "" {
		return term{}, p.unexpected(expected)
	}
	return term{p.advance(), numberType, &literal{v}}, nil
}

func (p *parser) parseNumeric(parseOperand func() (term, error)) (expression, error) {
	operand, err := parseOperand()
	if err != nil {
		return nil, err
	}
	return operand.value, p.requireNumber(operand)
}

// nested parses what follows opener, one level deeper.
func (p *parser) nested(opener token, parseInner func() (term, error)) (term, error) {
	if p.depth == maxDepth {
		return term{}, p.errorAt(opener, fmt.Sprintf("at most %d levels of nesting", maxDepth), "one more")
	}
	p.depth++
	inner, err := parseInner()
	p.depth--
	return inner, err
}

func (p *parser) peek() token { return p.tokens[p.next] }

func (p *parser) advance() token {
	p.next++
	return p.tokens[p.next-1]
}

func (p *parser) accept(kind tokenKind) bool {
	if p.peek().kind != kind {
		return false
	}
	p.next++
	return true
}

func (p *parser) expect(kind tokenKind, expected string) error {
	if !p.accept(kind) {
		return p.unexpected(expected)
	}
	return nil
}

func (p *parser) unexpected(expected string) error {
	return p.errorAt(p.peek(), expected, p.peek().describe())
}

func (p *parser) errorAt(t token, expected, found string) error {
	return syntaxError(p.text, t.offset, expected, found)
}
