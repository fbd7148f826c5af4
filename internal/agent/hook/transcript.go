package hook

import (
	"bytes"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// maxTranscriptRead bounds how much of a transcript one call reads.
const maxTranscriptRead = 16 << 20

// transcriptWatch finds out when Gemini CLI drops events that it was given. No hook says so: its
// PreCompress runs before every request, whether or not it then compresses. But its transcript is a
// file of JSON lines that only grows, and has a record of each message and of each removal.
type transcriptWatch struct {
	// Size is how much of the file has been read.
	Size int64 `json:"size"`
	// Messages holds the ids of the latest messages that carry events.
	Messages []string `json:"messages"`
}

// lostEvents reads what has been added to a transcript, and reports whether events were dropped.
func (w *transcriptWatch) lostEvents(path string) (lost bool) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	added := info.Size() - w.Size
	if added < 0 || added > maxTranscriptRead {
		w.Size = info.Size()
		return true // Stages that were not needed do no harm.
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	records, _ := io.ReadAll(io.NewSectionReader(file, w.Size, added))
	for record := range bytes.Lines(records) {
		if !bytes.HasSuffix(record, []byte("\n")) {
			break // It is still being written.
		}
		w.Size += int64(len(record))
		lost = w.read(record) || lost
	}
	w.Messages = w.Messages[max(len(w.Messages)-rememberedEvents, 0):]
	return lost
}

// read takes one record, and reports whether it drops events. Resuming removes other messages, which is no loss.
func (w *transcriptWatch) read(record []byte) bool {
	if bytes.HasPrefix(record, []byte(`{"$`)) {
		removed := gjson.GetBytes(record, "$patch.removeIds").Array()
		return gjson.GetBytes(record, "$rewindTo").Exists() ||
			slices.ContainsFunc(removed, func(id gjson.Result) bool { return slices.Contains(w.Messages, id.Str) })
	}
	// Gemini CLI escapes some of the characters in the heading's parentheses.
	words, _, _ := strings.Cut(heading, "(")
	if bytes.Contains(record, []byte("<hook_context>")) && bytes.Contains(record, []byte(words)) {
		w.Messages = append(w.Messages, gjson.GetBytes(record, "id").Str)
	}
	return false
}
