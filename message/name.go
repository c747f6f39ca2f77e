package message

import (
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// MaxNameBytes is the longest name of a queue, topic, subscription or namespace.
const MaxNameBytes = 200

// NormalizeName gives the one spelling of a name with combining marks, so that "e" with an accent after it and "é" are
// the same name. Queue, Topic and ParseDestination apply it.
//
// Each segment between dots that has a mark is put in Unicode's form NFC. The others keep their bytes: NFC changes some
// letters too, and stores hold names with those.
func NormalizeName(name string) string {
	if !strings.ContainsFunc(name, isMark) {
		return name
	}
	segments := strings.Split(name, ".")
	for i, segment := range segments {
		if strings.ContainsFunc(segment, isMark) {
			segments[i] = norm.NFC.String(segment)
		}
	}
	return strings.Join(segments, ".")
}

// isMark spares ASCII the search of Unicode's table, since every send checks a name.
func isMark(r rune) bool { return r > unicode.MaxASCII && unicode.IsMark(r) }

// ValidateName checks the rule that all names share: 1 to 200 bytes of letters with their marks, digits and
// ". _ - : /", spelled as NormalizeName does. kind says what is named, for the error.
func ValidateName(kind, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%s name is empty; it takes 1 to %d bytes", kind, MaxNameBytes)
	case len(name) > MaxNameBytes:
		return fmt.Errorf("%s name %.40q… has %d bytes; the limit is %d", kind, name, len(name), MaxNameBytes)
	}
	if err := validateCharacters(kind, name, name); err != nil {
		return err
	}
	if normal := NormalizeName(name); normal != name {
		return fmt.Errorf("%s name %+q must be spelled %+q, as message.NormalizeName does", kind, name, normal)
	}
	return nil
}

func validateCharacters(kind, name, part string) error {
	afterLetter := false
	for _, r := range part {
		switch {
		case unicode.IsLetter(r):
			afterLetter = true
		case unicode.IsDigit(r) || strings.ContainsRune("._-:/", r):
			afterLetter = false
		case !unicode.IsMark(r):
			return fmt.Errorf("%s name %q holds %q; only letters, digits and . _ - : / are allowed", kind, name, r)
		case unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point):
			return fmt.Errorf("%s name %q holds %U, which cannot be seen", kind, name, r)
		case !afterLetter:
			return fmt.Errorf("%s name %q holds the mark %U with no letter before it", kind, name, r)
		}
	}
	return nil
}
