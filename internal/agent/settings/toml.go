package settings

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/sledmesh/sledmesh/internal/agent"
)

// No TOML library for Go keeps a file's comments. So the server's table is cut out and appended as
// text, and the result is parsed to make sure that nothing else has changed.

const tomlServers = "mcp_servers"

var (
	tomlHeader = regexp.MustCompile(`^\s*\[.*\]\s*(#.*)?$`)
	// ourTOMLHeader matches the header of the server's table, or of a table inside it.
	ourTOMLHeader = regexp.MustCompile(`^\s*\[\s*["']?mcp_servers["']?\s*\.\s*["']?sledmesh["']?\s*[.\]]`)
)

func readTOML(path string) (*File, error) {
	file, err := readSettings(path, "")
	if err != nil {
		return nil, err
	}
	if _, _, err := splitTOML(file.text); err != nil {
		return nil, fmt.Errorf("%s is not valid TOML in UTF-8: %w", path, err)
	}
	return file, nil
}

// splitTOML returns the server's fields, and a text that stands for everything else that the file says.
func splitTOML(text string) (entry map[string]any, rest string, err error) {
	var all map[string]any
	if _, err := toml.Decode(text, &all); err != nil {
		return nil, "", err
	}
	if servers, ok := all[tomlServers].(map[string]any); ok {
		entry, _ = servers[agent.ServerName].(map[string]any)
		delete(servers, agent.ServerName)
		if len(servers) == 0 {
			delete(all, tomlServers)
		}
	}
	return entry, fmt.Sprint(all), nil // Sprint sorts the keys.
}

func tomlEntry(text string) map[string]any {
	entry, _, _ := splitTOML(text)
	return entry
}

func (s *Servers) setTOMLEntry(fields map[string]any) error {
	body, hasMark := strings.CutPrefix(s.text, byteOrderMark)
	text := cutOurTables(body)
	remainder := tomlEntry(text)
	if fields != nil {
		table, err := encodeTable(fields)
		if err != nil {
			return err
		}
		text = appendTable(text, table)
	}
	_, before, _ := splitTOML(body)
	_, after, err := splitTOML(text)
	if err != nil || after != before || remainder != nil || inlineServers.MatchString(body) {
		return errors.New("its MCP servers are not written as [mcp_servers.NAME] tables, so edit it by hand")
	}
	if hasMark {
		text = byteOrderMark + text
	}
	s.text = text
	return nil
}

// inlineServers matches a list of servers to which TOML lets no table be added. The parser here allows it.
var inlineServers = regexp.MustCompile(`(?m)^\s*["']?mcp_servers["']?\s*=`)

func encodeTable(fields map[string]any) (string, error) {
	var text strings.Builder
	enc := toml.NewEncoder(&text)
	enc.Indent = ""
	err := enc.Encode(map[string]any{tomlServers: map[string]any{agent.ServerName: fields}})
	// The file may have this header already, and a table needs none above it.
	return strings.TrimSpace(strings.TrimPrefix(text.String(), "["+tomlServers+"]")), err
}

// appendTable adds a blank line and the table. It keeps the file's line endings, and its lack of a last one.
func appendTable(text, table string) string {
	if text == "" {
		return table + "\n"
	}
	added := "\n\n" + table
	if strings.HasSuffix(text, "\n") {
		added = "\n" + table + "\n"
	}
	if strings.Contains(text, "\r\n") {
		added = strings.ReplaceAll(added, "\n", "\r\n")
	}
	return text + added
}

// cutOurTables undoes appendTable. Comments after a table's last value stay, since they are about what follows.
func cutOurTables(text string) string {
	var kept, trailing []string
	inOurs := false
	for line := range strings.Lines(text) {
		content := strings.TrimSpace(line)
		switch {
		case tomlHeader.MatchString(content):
			kept = append(kept, trailing...)
			trailing = nil
			inOurs = ourTOMLHeader.MatchString(content)
			if !inOurs {
				kept = append(kept, line)
			} else if last := len(kept) - 1; last >= 0 && strings.TrimSpace(kept[last]) == "" {
				kept = kept[:last]
			}
		case !inOurs:
			kept = append(kept, line)
		case content == "" || content[0] == '#':
			trailing = append(trailing, line)
		default:
			trailing = nil
		}
	}
	result := strings.Join(append(kept, trailing...), "")
	if !strings.HasSuffix(text, "\n") {
		result = strings.TrimSuffix(strings.TrimSuffix(result, "\n"), "\r")
	}
	return result
}
