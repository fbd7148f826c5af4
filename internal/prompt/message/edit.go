package message

import "github.com/tidwall/gjson"

// Edit returns the message with the JSON of some parts replaced, and keeps the rest of its bytes.
// changes maps indexes of Parts to their new JSON; "" removes a part. It returns nil if no message is left.
func (m *Message) Edit(changes map[int]string) *Message {
	var content, calls []string
	var contentChanged, callsChanged bool
	for i := range m.Parts {
		p := &m.Parts[i]
		json, changed := changes[i]
		if !changed {
			json = p.JSON
		}
		switch {
		case p.JSON == m.JSON: // a Responses item, or Chat's tool message
			return m.With(json)
		case p.Kind == Call && m.legacy:
			return m.With(Set(m.JSON, "function_call", json))
		case p.Kind == Call && m.Format == Chat:
			calls = appendUnlessEmpty(calls, json)
			callsChanged = callsChanged || changed
		default:
			content = appendUnlessEmpty(content, json)
			contentChanged = contentChanged || changed
		}
	}
	json := m.JSON
	if contentChanged {
		before, after := m.AroundContent()
		json = before + List(content) + after
	}
	if callsChanged {
		json = Set(json, "tool_calls", List(calls))
	}
	return m.With(json)
}

func appendUnlessEmpty(values []string, json string) []string {
	if json == "" {
		return values
	}
	return append(values, json)
}

// With returns the message that json is in the same format, or nil if it is none.
func (m *Message) With(json string) *Message {
	edited, err := Parse(m.Format, json)
	if err != nil {
		return nil
	}
	return edited
}

// Field returns the value at a path in the part's own JSON.
func (p *Part) Field(path string) gjson.Result { return gjson.Get(p.JSON, path) }
