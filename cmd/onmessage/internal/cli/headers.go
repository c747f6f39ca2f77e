package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/internal/input"
)

// headers are the flags of send that describe the message.
type headers struct {
	input.Headers
	typed, verbatim []string
}

// define makes a flag of each header that has a usage.
func (h *headers) define(cmd *cobra.Command, usages map[string]string) {
	h.Zone = time.Local
	for _, header := range input.AllHeaders() {
		if usage, wanted := usages[header.Name]; wanted {
			cmd.Flags().Func(header.Name, usage, func(text string) error { return header.Set(&h.Headers, text) })
			_ = cmd.RegisterFlagCompletionFunc(header.Name, cobra.NoFileCompletions)
		}
	}
}

func (h *headers) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&h.typed, "property", "p", nil, "a property, as `K=V`; may repeat")
	flags.StringArrayVar(&h.verbatim, "string-property", nil, "a property that stays text whatever it looks like, as `K=V`")
	flags.BoolVar(&h.Fixed.NonPersistent, "non-persistent", false, "do not wait for the disk or for replicas")
	h.define(cmd, map[string]string{
		"content-type":   "the body's `MEDIA-TYPE` (default text/plain for UTF-8, else application/octet-stream)",
		"type":           "the message's `TYPE`",
		"correlation-id": "an `ID` that ties it to other messages",
		"key":            "messages with one `KEY` are handled one at a time, in order",
		"dedup-key":      "a second send with this `KEY` is dropped",
		"unique-key":     "store nothing while a message with this `KEY` is unfinished",
		"replace-key":    "take the place of the message with this `KEY` that has not started",
		"tenant":         "whose work it is, by `NAME`; tenants take turns",
		"reply-to":       "the `DEST` for a reply",
		"priority":       "`N` from -4 to 5; higher goes first",
	})
	cmd.MarkFlagsMutuallyExclusive("dedup-key", "unique-key", "replace-key")
}

// addTimeFlags is for a message that is sent now.
func (h *headers) addTimeFlags(cmd *cobra.Command) {
	h.define(cmd, map[string]string{
		"delay":      "deliver it after this `DURATION`",
		"deliver-at": "deliver it at this `TIME`",
		"ttl":        "let it expire this `DURATION` after the send",
		"expires-at": "let it expire at this `TIME`",
	})
	cmd.MarkFlagsMutuallyExclusive("delay", "deliver-at")
	cmd.MarkFlagsMutuallyExclusive("ttl", "expires-at")
}

// resolve reads the properties, and refuses a message that no handler could ever get.
func (h *headers) resolve() error {
	properties := input.Properties{}
	for _, pair := range h.typed {
		if err := properties.Add(pair); err != nil {
			return err
		}
	}
	for _, pair := range h.verbatim {
		if err := properties.AddText(pair); err != nil {
			return err
		}
	}
	h.Fixed.Properties = properties
	return h.Check(time.Now())
}
