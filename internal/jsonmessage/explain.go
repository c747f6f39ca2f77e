package jsonmessage

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Explain words an error of the decoder for someone who knows the input, and not these types.
func Explain(err error) error {
	syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](err)
	wrong, isWrong := errors.AsType[*json.SemanticError](err)
	switch {
	case isSyntax && errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("%.80q is given twice", fieldOf(syntax.JSONPointer))
	case isSyntax:
		return fmt.Errorf("it is not valid JSON: %w", syntax.Err)
	case !isWrong:
		return err
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Errorf(`%.80q is not a field of a record; a message's own data goes in "body" or "properties"`, fieldOf(wrong.JSONPointer))
	case errors.Is(wrong.Err, strconv.ErrSyntax) && wrong.JSONKind == '0':
		return fmt.Errorf("%.80q must be a whole number, with no point", fieldOf(wrong.JSONPointer))
	case errors.Is(wrong.Err, strconv.ErrRange) && wrong.GoType == reflect.TypeFor[Property]():
		return fmt.Errorf("%.80q is out of range: it does not fit in 64 bits, so write it as text", fieldOf(wrong.JSONPointer))
	case errors.Is(wrong.Err, strconv.ErrRange):
		return fmt.Errorf("%.80q is out of range", fieldOf(wrong.JSONPointer))
	case wrong.Err != nil && wrong.GoType == reflect.TypeFor[[]byte]():
		return fmt.Errorf("%.80q is not in base64: %w", fieldOf(wrong.JSONPointer), wrong.Err)
	case wrong.Err != nil:
		return fmt.Errorf("%.80q: %w", fieldOf(wrong.JSONPointer), wrong.Err)
	}
	return fmt.Errorf("%.80q cannot be %s", fieldOf(wrong.JSONPointer), kindNames[wrong.JSONKind])
}

var kindNames = map[jsontext.Kind]string{'"': "text", '0': "a number", 't': "true", 'f': "false", '{': "an object", '[': "an array"}

// fieldOf leaves out the record's index in an array.
func fieldOf(pointer jsontext.Pointer) string {
	var names []string
	for name := range pointer.Tokens() {
		names = append(names, name)
	}
	if len(names) > 1 && strings.Trim(names[0], "0123456789") == "" {
		names = names[1:]
	}
	return strings.Join(names, ".")
}
