package selector

// staticType is what is known of a value before any message is seen. Its text
// is the wording for errors.
type staticType string

const (
	fieldType   staticType = "an identifier" // may turn out to be of any type
	booleanType staticType = "a condition"
	numberType  staticType = "a number"
	stringType  staticType = "a string"
)

// term is a parsed part of a selector. What a parenthesis holds is not known
// until it closes, so conditions and values share this one form.
type term struct {
	start token
	typ   staticType
	value expression
}

func conditionTerm(start token, c condition) term {
	return term{start, booleanType, &conditionValue{c}}
}

func (p *parser) asCondition(t term) (condition, error) {
	if wrapped, ok := t.value.(*conditionValue); ok {
		return wrapped.condition, nil
	}
	if t.typ != booleanType && t.typ != fieldType {
		return nil, p.errorAt(t.start, string(booleanType), string(t.typ))
	}
	return &valueCondition{t.value}, nil
}

func (p *parser) requireNumber(t term) error {
	if t.typ != numberType && t.typ != fieldType {
		return p.errorAt(t.start, string(numberType), string(t.typ))
	}
	return nil
}

func (p *parser) asIdentifier(t term, keyword string) (string, error) {
	f, ok := t.value.(*field)
	if !ok {
		return "", p.errorAt(t.start, "an identifier before "+keyword, string(t.typ))
	}
	return f.name, nil
}
