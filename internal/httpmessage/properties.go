package httpmessage

import (
	"errors"
	"maps"

	"github.com/go-json-experiment/json"

	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/jsonmessage"
)

func readProperties(object []byte) (map[string]any, error) {
	if input.CheckJSON(object) != nil || object[0] != '{' {
		return nil, errors.New(`it takes a JSON object, such as {"amount": 120}`)
	}
	var properties jsonmessage.Properties
	err := json.Unmarshal(object, &properties)
	return properties.Values(), jsonmessage.Explain(err)
}

// merged changes neither map, since the messages of a batch share one.
func merged(defaults, own map[string]any) map[string]any {
	if len(defaults) == 0 {
		return own
	} else if len(own) == 0 {
		return defaults
	}
	all := maps.Clone(defaults)
	maps.Copy(all, own)
	return all
}
